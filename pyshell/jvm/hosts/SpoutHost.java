package pyshell.hosts;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import org.apache.storm.multilang.ShellMsg;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.IRichSpout;

/**
 * Runs a multilang spout.
 *
 * <p>The collector belongs to Storm's executor thread, so the reading thread only queues emits, and every call
 * from Storm passes them on. An ack does not wait for its `sync`; the next `nextTuple` does. A fail waits, and
 * so does an ack while deactivated, because the child may emit then and Storm may not call again.
 */
public class SpoutHost extends Host implements IRichSpout {
    private static final long serialVersionUID = 1L;
    private static final int MAX_NEXTS_PER_CALL = 256;
    private static final long QUICK_CALL_NANOS = TimeUnit.MILLISECONDS.toNanos(5);
    private static final long MAX_IDLE_POLL_NANOS = TimeUnit.MILLISECONDS.toNanos(20);

    private transient SpoutOutputCollector collector;
    private transient volatile Turns turns;

    // Only for the executor thread.
    private transient boolean active;
    private transient boolean emitting;
    private transient long serial;
    private transient long emitted;
    private transient int maxPending;
    private transient int nextsPerCall;
    private transient long emittedAt;
    private transient long polledAt;

    public SpoutHost(String spec) {
        super(spec);
    }

    @Override
    public void open(Map<String, Object> conf, TopologyContext taskContext, SpoutOutputCollector output) {
        collector = output;
        nextsPerCall = 1;
        emittedAt = System.nanoTime();
        polledAt = emittedAt;
        start(conf, taskContext);
        maxPending = setting("topology.max.spout.pending", Integer.MAX_VALUE);
    }

    @Override
    public void close() {
        stop();
    }

    @Override
    public void activate() {
        active = true;
        announceState(turns);
    }

    @Override
    public void deactivate() {
        active = false;
        announceState(turns);
    }

    /** Also tells a child that started after Storm's own call. */
    private void announceState(Turns current) {
        if (current != null && current.active != active) {
            current.active = active;
            current.open(active ? "activate" : "deactivate", "", true);
            passOnEmits(current, true);
        }
    }

    @Override
    public void nextTuple() {
        Turns current = turns;
        if (current == null) {
            return;
        }
        announceState(current);
        long before = emitted;
        long start = System.nanoTime();
        // The longer a spout has been idle, the less often it is asked.
        if (start - polledAt < Math.min((start - emittedAt) / 16, MAX_IDLE_POLL_NANOS)) {
            passOnEmits(current, false);
            return;
        }
        int nexts = Math.max(1, Math.min(nextsPerCall, maxPending - current.ids.size()));
        for (int i = 1; i <= nexts; i++) {
            current.open("next", "", i == nexts);
        }
        passOnEmits(current, true);
        polledAt = System.nanoTime();
        // Several at once suit a spout that answers each quickly with one emit; others would overshoot or block.
        boolean oneEach = emitted - before == nexts && polledAt - start < QUICK_CALL_NANOS;
        nextsPerCall = oneEach ? Math.min(2 * nexts, MAX_NEXTS_PER_CALL) : Math.max(1, nexts / 2);
        if (emitted != before) {
            emittedAt = polledAt;
        }
    }

    @Override
    public void ack(Object id) {
        settle("ack", id, !active);
    }

    @Override
    public void fail(Object id) {
        settle("fail", id, true);
    }

    private void settle(String verdict, Object id, boolean await) {
        Turns current = turns;
        // A child never hears of its predecessor's messages.
        Object childsId = current == null ? null : current.ids.remove(id);
        if (childsId != null) {
            current.open(verdict, childsId, await);
            passOnEmits(current, await);
        }
    }

    private void passOnEmits(Turns current, boolean untilSynced) {
        if (emitting) {
            return; // Without ackers, Storm acks from inside an emit.
        }
        emitting = true;
        try {
            do {
                List<ShellMsg> emits = current.takeEmits(untilSynced);
                if (emits == null) {
                    return;
                }
                emits.forEach(message -> emit(current, message));
            } while (untilSynced);
        } catch (InterruptedException stopping) {
            Thread.currentThread().interrupt();
        } finally {
            emitting = false;
        }
    }

    private void emit(Turns current, ShellMsg message) {
        emitted++;
        Long id = null;
        if (message.getId() != null) {
            id = ++serial;
            current.ids.put(id, message.getId());
        }
        if (message.getTask() != 0) {
            collector.emitDirect((int) message.getTask(), message.getStream(), message.getTuple(), id);
            return;
        }
        List<Integer> tasks = collector.emit(message.getStream(), message.getTuple(), id);
        if (message.areTaskIdsNeeded()) {
            current.child.sendTaskIds(tasks);
        }
    }

    @Override
    void onStart(Child started) {
        turns = new Turns(started);
    }

    @Override
    boolean onMessage(Child from, ShellMsg message) throws InterruptedException {
        switch (message.getCommand()) {
            case "sync":
                turns.close();
                return true;
            case "emit":
                turns.addEmit(message);
                return true;
            default:
                return false;
        }
    }

    @Override
    void onDeath() {
        Turns last = turns;
        turns = null;
        if (last != null) {
            last.abandon();
        }
    }

    @Override
    boolean onTick() {
        Turns current = turns;
        return current != null && current.awaitsChild();
    }

    @Override
    void reportError(Throwable error) {
        collector.reportError(error);
    }

    /** The commands that one child has yet to answer, and the emits that Storm has yet to take. */
    private static final class Turns {
        private static final int MAX_QUEUED_EMITS = 1000;

        final Child child;
        /** The child's message ids, by the ids that Storm knows. */
        final Map<Long, Object> ids = new HashMap<>();
        boolean active;

        private List<ShellMsg> emits = new ArrayList<>();
        private int unanswered;
        private boolean abandoned;

        Turns(Child child) {
            this.child = child;
        }

        void open(String command, Object id, boolean atOnce) {
            synchronized (this) {
                unanswered++;
            }
            FrameOutput.Frame frame = out -> {
                out.writeStartObject();
                out.writeStringField("command", command);
                out.writeFieldName("id");
                Json.write(out, id);
                out.writeEndObject();
            };
            if (atOnce) {
                child.output.send(frame);
            } else {
                child.output.sendSoon(frame);
            }
        }

        synchronized void close() {
            if (unanswered > 0 && --unanswered == 0) {
                notifyAll();
            }
        }

        synchronized void abandon() {
            abandoned = true;
            notifyAll();
        }

        synchronized void addEmit(ShellMsg message) throws InterruptedException {
            while (emits.size() >= MAX_QUEUED_EMITS) {
                wait();
            }
            emits.add(message);
            if (emits.size() == 1) {
                notifyAll();
            }
        }

        /** The queued emits; null if there are none and, when asked to wait, none are to come. */
        synchronized List<ShellMsg> takeEmits(boolean await) throws InterruptedException {
            while (await && emits.isEmpty() && unanswered > 0 && !abandoned) {
                wait();
            }
            if (emits.isEmpty()) {
                return null;
            }
            List<ShellMsg> taken = emits;
            emits = new ArrayList<>();
            notifyAll();
            return taken;
        }

        synchronized boolean awaitsChild() {
            return unanswered > 0 && emits.isEmpty();
        }
    }
}
