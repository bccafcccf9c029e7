package pyshell.hosts;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.io.JsonEOFException;
import java.io.EOFException;
import java.io.File;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import org.apache.storm.multilang.ShellMsg;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.IComponent;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.tuple.Fields;
import org.apache.storm.utils.ShellLogHandler;
import org.apache.storm.utils.ShellProcess;
import org.apache.storm.utils.ShellUtils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Keeps one child running for a task. One thread starts the child, reads its frames until it dies, and starts
 * the next; another watches for silence.
 */
public abstract class Host implements IComponent {
    static final int TICK_MILLIS = 250;

    private static final long serialVersionUID = 1L;
    private static final Logger LOG = LoggerFactory.getLogger(Host.class);
    private static final List<String> FEATURES = Arrays.asList("stderr", "restart", "reset_timeout", "metrics");
    private static final int SIGTERM_STATUS = 128 + 15;

    transient TopologyContext context;
    private final String spec;
    private transient Map<String, Object> conf;
    private transient String contextJson;
    private transient CountDownLatch stopped;
    private transient Metrics metrics;
    private transient volatile Child child;

    /** The spec is JSON: {"command": [...], "streams": {name: {"fields": [...], "direct": false}}, "config": {...}}. */
    Host(String spec) {
        this.spec = spec;
        if (!(Json.parseObject(spec).get("command") instanceof List)) {
            throw new IllegalArgumentException("Expected {\"command\": [...]}, but got " + spec);
        }
    }

    /** The child has answered the handshake. */
    abstract void onStart(Child started);

    /** Handles a frame, on the reading thread; false if the command is not this host's. */
    abstract boolean onMessage(Child from, ShellMsg message) throws InterruptedException;

    /** The child will send nothing more. */
    abstract void onDeath();

    /** Runs every TICK_MILLIS, and says whether the child owes an answer. */
    abstract boolean onTick();

    abstract void reportError(Throwable error);

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
        Map<?, ?> streams = (Map<?, ?>) Json.parseObject(spec).get("streams");
        if (streams != null) {
            streams.forEach((name, value) -> {
                Map<?, ?> stream = (Map<?, ?>) value;
                boolean direct = Boolean.TRUE.equals(stream.get("direct"));
                declarer.declareStream((String) name, direct, new Fields(strings(stream.get("fields"))));
            });
        }
    }

    @Override
    @SuppressWarnings("unchecked")
    public Map<String, Object> getComponentConfiguration() {
        return (Map<String, Object>) Json.parseObject(spec).get("config");
    }

    final void start(Map<String, Object> topologyConf, TopologyContext taskContext) {
        conf = topologyConf;
        context = taskContext;
        contextJson = context.toJSONString();
        stopped = new CountDownLatch(1);
        metrics = new Metrics(context);
        metrics.count("pyshell.restarts", 0);
        startThread(context, "stdout", this::supervise);
        startThread(context, "watch", this::watch);
    }

    final void stop() {
        stopped.countDown();
        // Storm interrupts an executor to stop it, and the child still needs its time.
        boolean interrupted = Thread.interrupted();
        try {
            Child last = child;
            if (last != null) {
                last.stop(graceSeconds());
            }
        } catch (InterruptedException again) {
            interrupted = true;
        }
        if (interrupted) {
            Thread.currentThread().interrupt();
        }
    }

    final int setting(String key, int fallback) {
        Object value = conf.get(key);
        return value == null ? fallback : ((Number) value).intValue();
    }

    private int graceSeconds() {
        return Math.max(3, setting("supervisor.worker.shutdown.sleep.secs", 0));
    }

    private boolean stopsWithin(long millis) throws InterruptedException {
        return stopped.await(millis, TimeUnit.MILLISECONDS);
    }

    private void supervise() {
        try {
            Restarts restarts = new Restarts(setting(Restarts.LIMIT_KEY, Restarts.DEFAULT_LIMIT));
            for (String death = runChild(); death != null; death = runChild()) {
                if (!restarts.allowAnother()) {
                    halt(new ChildError(death + "\nIt has used its " + restarts.limit + " restarts in "
                        + Restarts.PERIOD_MINUTES + " minutes (" + Restarts.LIMIT_KEY + "), so the worker halts."));
                }
                reportError(new ChildError(death + "\nIt will be started again."));
                if (stopsWithin(restarts.delayMillis())) {
                    return;
                }
                metrics.count("pyshell.restarts", 1);
            }
        } catch (Throwable error) {
            halt(error);
        }
    }

    private void halt(Throwable error) {
        try {
            LOG.error("Halting process: the host of {} cannot go on", context.getThisComponentId(), error);
            reportError(error);
        } finally {
            System.exit(11);
        }
    }

    /** Runs one child to its end. Returns how it died, or null if the task is stopping. */
    private String runChild() throws InterruptedException {
        String subject = "The process of '" + context.getThisComponentId() + "'";
        Child current;
        try {
            current = new Child(strings(Json.parseObject(spec).get("command")), context);
        } catch (IOException error) {
            return subject + " could not start: " + error.getMessage();
        }
        child = current;
        String fault = stopsWithin(0) ? null : converseWith(current);
        onDeath();
        int status = current.stop(graceSeconds());
        if (current.pid != null) {
            // The supervisor would signal whichever process has that pid by then.
            new File(context.getPIDDir(), current.pid.toString()).delete();
        }
        fault = current.killedFor != null ? current.killedFor : fault;
        // A supervisor signals a worker and its children in any order, so a clean exit may be a shutdown.
        if (stopsWithin(fault == null && (status == 0 || status == SIGTERM_STATUS) ? 4000 : 0)) {
            return null;
        }
        return subject + (fault == null ? "" : " " + fault + ", and") + " ended with exit status " + status
            + (status > 128 ? " (signal " + (status - 128) + ")" : "") + ". The last of its stderr:\n"
            + current.stderrTail();
    }

    /** Reads the child's frames until there are no more. Returns what it did wrong, if anything. */
    private String converseWith(Child current) throws InterruptedException {
        try {
            current.handshake(this::writeHandshake);
            LOG.info("Launched subprocess with pid {}", current.pid);
            ShellLogHandler log = logHandler(current);
            onStart(current);
            while (true) {
                ShellMsg message = current.read();
                if (!onMessage(current, message)) {
                    onCommonMessage(message, log);
                }
            }
        } catch (EOFException | JsonEOFException end) {
            return null;
        } catch (IOException | RuntimeException error) {
            return "broke the protocol (" + error + ")";
        }
    }

    private void onCommonMessage(ShellMsg message, ShellLogHandler log) {
        switch (message.getCommand()) {
            case "log":
                log.log(message);
                break;
            case "error":
                reportError(new ChildError("Shell Process Exception: " + message.getMsg()));
                break;
            case "metrics":
                metrics.updateShellMetric(message.getMetricName(), message.getMetricParams());
                break;
            case "update_metrics":
                metrics.update(message.getMetricParams());
                break;
            default:
                throw new IllegalArgumentException("Unknown command " + message.getCommand());
        }
    }

    private void writeHandshake(JsonGenerator out) throws IOException {
        out.writeStartObject();
        out.writeStringField("pidDir", context.getPIDDir());
        out.writeFieldName("conf");
        Json.write(out, conf);
        out.writeFieldName("context");
        out.writeRawValue(contextJson);
        out.writeFieldName("pyshell");
        Json.write(out, FEATURES);
        out.writeEndObject();
    }

    /** Storm's own handler, or the one that the topology names, so that logs look the same under any host. */
    private ShellLogHandler logHandler(Child current) {
        ShellProcess description = new ShellProcess(new String[0]);
        description.pid = current.pid;
        description.componentName = context.getThisComponentId();
        ShellLogHandler handler = ShellUtils.getLogHandler(conf);
        handler.setUpContext(getClass(), description, context);
        return handler;
    }

    private void watch() {
        int timeout = setting("topology.subprocess.timeout.secs", setting("supervisor.worker.timeout.secs", 30));
        // Counted in ticks, so that a pause of this JVM is not held against the child.
        long silentMillis = 0;
        try {
            while (!stopsWithin(TICK_MILLIS)) {
                Child current = child;
                if (!onTick() || current == null || current.input.heard) {
                    silentMillis = 0;
                    if (current != null) {
                        current.input.heard = false;
                    }
                } else if ((silentMillis += TICK_MILLIS) > timeout * 1000L) {
                    current.kill("was silent for " + timeout + " s (subprocess heartbeat timeout)");
                }
            }
        } catch (Throwable error) {
            halt(error);
        }
    }

    static Thread startThread(TopologyContext context, String job, Runnable work) {
        Thread thread = new Thread(work, "pyshell-" + context.getThisComponentId() + "-" + job);
        thread.setDaemon(true);
        thread.start();
        return thread;
    }

    private static List<String> strings(Object list) {
        List<String> strings = new ArrayList<>();
        ((List<?>) list).forEach(item -> strings.add((String) item));
        return strings;
    }

    /** Has no stack trace, since the cause is not in this JVM. */
    private static final class ChildError extends Exception {
        private static final long serialVersionUID = 1L;

        ChildError(String message) {
            super(message, null, false, false);
        }
    }
}
