package example;

import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;
import org.apache.storm.Config;
import org.apache.storm.StormSubmitter;
import org.apache.storm.metric.LoggingMetricsConsumer;
import org.apache.storm.metric.api.rpc.CountShellMetric;
import org.apache.storm.spout.ShellSpout;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.ShellBolt;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.BasicOutputCollector;
import org.apache.storm.topology.IRichBolt;
import org.apache.storm.topology.IRichSpout;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.TopologyBuilder;
import org.apache.storm.topology.base.BaseBasicBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.slf4j.LoggerFactory;

/** A Java topology whose spout and first bolt are Python, under Storm's own ShellSpout and ShellBolt. */
public final class WordCount {
    public static void main(String[] args) throws Exception {
        TopologyBuilder builder = new TopologyBuilder();
        builder.setSpout("sentences", new Sentences());
        builder.setBolt("split", new Split()).shuffleGrouping("sentences");
        builder.setBolt("count", new Count(), 2).fieldsGrouping("split", new Fields("word"));

        Config config = new Config();
        config.setMaxSpoutPending(100);
        config.registerMetricsConsumer(LoggingMetricsConsumer.class);
        // A metric that Java has not registered halts the worker, so pyshell sends only the names listed here.
        config.put("pyshell.shell.metrics", Arrays.asList("words"));
        StormSubmitter.submitTopology(args.length > 0 ? args[0] : "java-wordcount", config, builder.createTopology());
    }

    static final class Sentences extends ShellSpout implements IRichSpout {
        private static final long serialVersionUID = 1L;

        Sentences() {
            super("python3", "sentences.py");
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("sentence"));
        }

        @Override
        public Map<String, Object> getComponentConfiguration() {
            return null;
        }
    }

    static final class Split extends ShellBolt implements IRichBolt {
        private static final long serialVersionUID = 1L;
        private static final int METRIC_PERIOD_SECONDS = 5;

        Split() {
            super("python3", "split.py");
        }

        @Override
        @SuppressWarnings("deprecation") // Multilang reaches only Storm's first metrics API.
        public void prepare(Map<String, Object> config, TopologyContext context, OutputCollector collector) {
            // First, since Python may report as soon as it has started.
            context.registerMetric("words", new CountShellMetric(), METRIC_PERIOD_SECONDS);
            super.prepare(config, context, collector);
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            declarer.declare(new Fields("word"));
        }

        @Override
        public Map<String, Object> getComponentConfiguration() {
            return null;
        }
    }

    static final class Count extends BaseBasicBolt {
        private static final long serialVersionUID = 1L;
        private final HashMap<String, Integer> counts = new HashMap<>();

        @Override
        public void execute(Tuple tuple, BasicOutputCollector collector) {
            String word = tuple.getStringByField("word");
            LoggerFactory.getLogger(Count.class).info("{} = {}", word, counts.merge(word, 1, Integer::sum));
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
            // It emits nothing.
        }
    }
}
