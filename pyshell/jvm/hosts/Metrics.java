package pyshell.hosts;

import com.codahale.metrics.Counter;
import com.codahale.metrics.Gauge;
import com.codahale.metrics.Timer;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import org.apache.storm.metric.api.IMetric;
import org.apache.storm.metric.api.rpc.IShellMetric;
import org.apache.storm.task.TopologyContext;
import org.slf4j.LoggerFactory;

/** Carries a child's numbers into Storm's metrics. They outlive the child, so counters go on after a restart. */
final class Metrics {
    private static final int MAX_WARNINGS = 100;

    private final Set<String> unknown = new HashSet<>();
    private final TopologyContext context;
    private final Map<String, Counter> counters = new HashMap<>();
    private final Map<String, Timer> timers = new HashMap<>();
    private final Map<String, Object> gauges = new ConcurrentHashMap<>();

    Metrics(TopologyContext context) {
        this.context = context;
    }

    /** Multilang's own `metrics` command, for a metric that Java registered. */
    @SuppressWarnings("deprecation")
    void updateShellMetric(String name, Object value) {
        IMetric metric = context.getRegisteredMetricByName(name);
        if (!(metric instanceof IShellMetric)) {
            if (unknown.size() < MAX_WARNINGS && unknown.add(name)) {
                LoggerFactory.getLogger(Metrics.class).warn("The metric {} is dropped: Java has not registered it", name);
            }
            return;
        }
        ((IShellMetric) metric).updateMetricFromRPC(value);
    }

    /** Takes a list of [kind, name, number]; a timer has its samples in seconds as a fourth item. */
    void update(Object updates) {
        for (Object item : (List<?>) updates) {
            List<?> update = (List<?>) item;
            String name = (String) update.get(1);
            Number number = (Number) update.get(2);
            if ("counter".equals(update.get(0))) {
                count(name, number.longValue());
            } else if ("timer".equals(update.get(0))) {
                time(name, number.longValue(), (List<?>) update.get(3));
            } else if (gauges.put(name, number) == null) {
                context.registerGauge(name, (Gauge<Object>) () -> gauges.get(name));
            }
        }
    }

    void count(String name, long amount) {
        counters.computeIfAbsent(name, context::registerCounter).inc(amount);
    }

    /** Repeats the samples as needed, so that the timer's count and rates are exact. */
    private void time(String name, long count, List<?> samples) {
        Timer timer = timers.computeIfAbsent(name, context::registerTimer);
        for (long i = 0; i < count; i++) {
            double seconds = ((Number) samples.get((int) (i % samples.size()))).doubleValue();
            timer.update((long) (seconds * 1e9), TimeUnit.NANOSECONDS);
        }
    }
}
