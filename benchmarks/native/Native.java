import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.File;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.storm.spout.SpoutOutputCollector;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.topology.base.BaseRichSpout;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** A limit: the same word count, with the phases of load.py, and no Python. */
@SuppressWarnings("serial")
public final class Native {
    static final String FOLDER = System.getenv("BENCH_FOLDER");
    static final String LAST_WORD = "END";

    static void save(String name, Object result) {
        try {
            File partial = new File(FOLDER, "partial");
            new ObjectMapper().writeValue(partial, result);
            partial.renameTo(new File(FOLDER, name));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static double now() {
        return System.nanoTime() / 1e9;
    }

    public static class Sentences extends BaseRichSpout {
        private enum Phase { START, WARM_UP, FULL_LOAD, DRAIN, LOW_RATE, DONE }

        private final Map<Object, Values> cache = new HashMap<>();
        private final Map<Object, Double> sentAt = new HashMap<>();
        private final List<Double> latencies = new ArrayList<>();
        private final Map<String, Object> result = new HashMap<>();
        private SpoutOutputCollector collector;
        private JsonNode plan;
        private Phase phase = Phase.START;
        private double phaseStart;
        private long sent;
        private long acked;
        private long ackedBefore;

        @Override
        public void open(Map<String, Object> conf, TopologyContext context, SpoutOutputCollector output) {
            collector = output;
            try {
                plan = new ObjectMapper().readTree(new File(FOLDER, "plan.json"));
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }

        @Override
        public void nextTuple() {
            double elapsed = now() - phaseStart;
            long paced = sent - ackedBefore;
            if (phase == Phase.START || phase == Phase.DRAIN && acked == sent) {
                nextPhase();
            } else if (phase == Phase.WARM_UP || phase == Phase.FULL_LOAD) {
                if (elapsed < plan.get(phase == Phase.WARM_UP ? "warm_up" : "seconds").asDouble()) {
                    send(100);
                } else {
                    result.put("rate", (acked - ackedBefore) / elapsed);
                    nextPhase();
                }
            } else if (phase == Phase.LOW_RATE && paced < plan.get("low_rate_messages").asLong()) {
                if (elapsed >= paced / plan.get("low_rate").asDouble()) {
                    sentAt.put(sent, now());
                    send(1);
                }
            } else if (phase == Phase.LOW_RATE && acked == sent) {
                result.put("sent", sent);
                result.put("latencies", latencies);
                save("spout.json", result);
                collector.emit(new Values(LAST_WORD));
                nextPhase();
            }
        }

        private void nextPhase() {
            phase = Phase.values()[phase.ordinal() + 1];
            phaseStart = now();
            ackedBefore = acked;
        }

        private void send(int count) {
            JsonNode sentences = plan.get("rows");
            for (int i = 0; i < count; i++, sent++) {
                Values values = new Values(sentences.get((int) (sent % sentences.size())).get(0).asText());
                cache.put(sent, values);
                collector.emit(values, sent);
            }
        }

        @Override
        public void ack(Object id) {
            acked++;
            cache.remove(id);
            if (!sentAt.isEmpty()) {
                latencies.add(now() - sentAt.remove(id));
            }
        }

        @Override
        public void fail(Object id) {
            collector.emit(cache.get(id), id);
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
        }
    }

    public static class Split extends BaseRichBolt {
        OutputCollector collector;

        @Override
        public void prepare(Map<String, Object> conf, TopologyContext context, OutputCollector output) {
            collector = output;
        }

        @Override
        public void execute(Tuple input) {
            for (String word : input.getString(0).split(" ")) {
                collector.emit(input, new Values(word));
            }
            collector.ack(input);
        }

        @Override
        public void declareOutputFields(OutputFieldsDeclarer declarer) {
        }
    }

    public static class Count extends Split {
        private final Map<String, Long> counts = new HashMap<>();

        @Override
        public void execute(Tuple input) {
            counts.merge(input.getString(0), 1L, Long::sum);
            if (LAST_WORD.equals(input.getString(0))) {
                save("counts.json", counts);
            }
            collector.ack(input);
        }
    }
}
