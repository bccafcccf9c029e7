package mixed;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.storm.task.OutputCollector;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.topology.OutputFieldsDeclarer;
import org.apache.storm.topology.base.BaseRichBolt;
import org.apache.storm.tuple.Fields;
import org.apache.storm.tuple.Tuple;
import org.apache.storm.tuple.Values;

/** Emits its constructor's arguments, its place among its tasks, and the classes of the values it is given. */
public class Describe extends BaseRichBolt {
    private static final long serialVersionUID = 1L;
    private final String arguments;
    private transient OutputCollector collector;
    private transient int index;

    public Describe(String text, Integer small, Long large, Double real, Boolean flag) {
        arguments = text + "|" + small + "|" + large + "|" + real + "|" + flag;
    }

    @Override
    public void prepare(Map<String, Object> config, TopologyContext context, OutputCollector output) {
        collector = output;
        index = context.getThisTaskIndex();
    }

    @Override
    public void execute(Tuple tuple) {
        List<String> classes = new ArrayList<>();
        for (Object value : tuple.getValues()) {
            classes.add(value.getClass().getSimpleName());
        }
        collector.emit("described", tuple, new Values(arguments, index, tuple.getValue(0), classes));
        collector.ack(tuple);
    }

    @Override
    public void declareOutputFields(OutputFieldsDeclarer declarer) {
        declarer.declareStream("described", new Fields("arguments", "index", "task", "classes"));
    }
}
