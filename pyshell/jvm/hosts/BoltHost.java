package pyshell.hosts;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.io.SerializedString;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.storm.multilang.ShellMsg;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.IRichBolt;
import org.apache.storm.tuple.Tuple;

/**
 * Runs a multilang bolt.
 *
 * <p>Heartbeats double as flow control: one follows each run of tuples, and `execute` waits while too many are
 * unanswered. That bounds our buffer, and also what a child must read ahead to find its task ids.
 */
public class BoltHost extends Host implements IRichBolt {
    private static final long serialVersionUID = 1L;
    private static final int MAX_UNANSWERED = 4;
    private static final int BUSY_INPUTS = 32;
    private static final int MAX_RUN_BYTES = 4 << 20;
    private static final SerializedString ID = new SerializedString("id");
    private static final SerializedString COMP = new SerializedString("comp");
    private static final SerializedString STREAM = new SerializedString("stream");
    private static final SerializedString TASK = new SerializedString("task");
    private static final SerializedString TUPLE = new SerializedString("tuple");

    /** Also the lock for its own use: the reading and the watching thread both call it. */
    private transient OutputCollector collector;
    private transient Map<String, Input> inputs;
    private transient int maxRunTuples;
    private transient long extendEveryMillis;
    private transient volatile long extendForMillis;
    private transient volatile long nowMillis;

    // Guarded by this.
    private transient Child child;
    private transient long serial;
    private transient int unanswered;
    private transient int runTuples;
    private transient long runStart;
    private transient long bytesSent;

    public BoltHost(String spec) {
        super(spec);
    }

    @Override
    public void prepare(Map<String, Object> conf, TopologyContext taskContext, OutputCollector output) {
        collector = output;
        inputs = new ConcurrentHashMap<>();
        start(conf, taskContext);
    }

    @Override
    public synchronized void execute(Tuple tuple) {
        try {
            while (child == null || unanswered >= MAX_UNANSWERED) {
                wait();
            }
        } catch (InterruptedException stopping) {
            Thread.currentThread().interrupt();
            return;
        }
        String id = Long.toString(++serial);
        inputs.put(id, new Input(tuple, nowMillis));
        FrameOutput.Frame frame = out -> writeTuple(
            out, id, tuple.getSourceComponent(), tuple.getSourceStreamId(), tuple.getSourceTask(), tuple.getValues());
        // A child with work in hand gains nothing from a write per tuple.
        bytesSent = inputs.size() > BUSY_INPUTS ? child.output.sendSoon(frame) : child.output.send(frame);
        if (++runTuples >= maxRunTuples || bytesSent - runStart >= MAX_RUN_BYTES) {
            sendHeartbeat();
        }
    }

    @Override
    public void cleanup() {
        stop();
    }

    private void sendHeartbeat() {
        child.output.send(out -> writeTuple(out, "0", null, "__heartbeat", -1, Collections.emptyList()));
        unanswered++;
        runTuples = 0;
        runStart = bytesSent;
    }

    private static void writeTuple(
        JsonGenerator out, String id, String component, String stream, int task, List<?> values) throws IOException {
        out.writeStartObject();
        out.writeFieldName(ID);
        out.writeString(id);
        out.writeFieldName(COMP);
        out.writeString(component);
        out.writeFieldName(STREAM);
        out.writeString(stream);
        out.writeFieldName(TASK);
        out.writeNumber(task);
        out.writeFieldName(TUPLE);
        out.writeStartArray();
        for (int i = 0; i < values.size(); i++) {
            Json.write(out, values.get(i));
        }
        out.writeEndArray();
        out.writeEndObject();
    }

    @Override
    synchronized void onStart(Child started) {
        maxRunTuples = Math.max(1, setting("topology.shellbolt.max.pending", 100) / MAX_UNANSWERED);
        extendEveryMillis = setting("topology.message.timeout.secs", 30) * 1000L / 3;
        child = started;
        unanswered = 0;
        runStart = 0;
        bytesSent = 0;
        notifyAll();
    }

    @Override
    boolean onMessage(Child from, ShellMsg message) {
        if ("sync".equals(message.getCommand())) {
            onSync();
            return true;
        }
        synchronized (collector) {
            switch (message.getCommand()) {
                case "emit":
                    emit(from, message);
                    return true;
                case "ack":
                    collector.ack(known(inputs.remove(message.getId()), message.getId()));
                    return true;
                case "fail":
                    collector.fail(known(inputs.remove(message.getId()), message.getId()));
                    return true;
                case "reset_timeout":
                    collector.resetTimeout(known(inputs.get(message.getId()), message.getId()));
                    return true;
                case "extend_timeouts":
                    extendForMillis = (long) (((Number) message.getMetricParams()).doubleValue() * 1000);
                    return true;
                default:
                    return false;
            }
        }
    }

    private synchronized void onSync() {
        unanswered = Math.max(0, unanswered - 1);
        notifyAll();
    }

    private void emit(Child from, ShellMsg message) {
        List<Tuple> anchors = new ArrayList<>(1);
        if (message.getAnchors() != null) {
            for (String id : message.getAnchors()) {
                anchors.add(known(inputs.get(id), id));
            }
        }
        if (message.getTask() != 0) {
            collector.emitDirect((int) message.getTask(), message.getStream(), anchors, message.getTuple());
            return;
        }
        List<Integer> tasks = collector.emit(message.getStream(), anchors, message.getTuple());
        if (message.areTaskIdsNeeded()) {
            from.sendTaskIds(tasks);
        }
    }

    private static Tuple known(Input input, Object id) {
        if (input == null) {
            throw new IllegalStateException("The input " + id + " is unknown, or already acked or failed");
        }
        return input.tuple;
    }

    @Override
    void onDeath() {
        synchronized (this) {
            child = null;
        }
        synchronized (collector) {
            inputs.values().forEach(input -> collector.fail(input.tuple));
            inputs.clear();
        }
    }

    @Override
    boolean onTick() {
        nowMillis += TICK_MILLIS;
        if (extendForMillis > 0) {
            extendTimeouts();
        }
        synchronized (this) {
            if (child != null && unanswered == 0 && nowMillis % 1000 == 0) {
                sendHeartbeat();
            }
            return child != null && unanswered > 0;
        }
    }

    /** Done here and not in Python, which cannot see the inputs that wait in the pipe. */
    private void extendTimeouts() {
        for (Input input : inputs.values()) {
            if (nowMillis - input.extended >= extendEveryMillis && nowMillis - input.arrived <= extendForMillis) {
                input.extended = nowMillis;
                synchronized (collector) {
                    collector.resetTimeout(input.tuple);
                }
            }
        }
    }

    @Override
    void reportError(Throwable error) {
        collector.reportError(error);
    }

    private static final class Input {
        final Tuple tuple;
        final long arrived;
        long extended;

        Input(Tuple tuple, long now) {
            this.tuple = tuple;
            this.arrived = now;
            this.extended = now;
        }
    }
}
