package pyshell.hosts;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.grouping.CustomStreamGrouping;
import org.apache.storm.task.WorkerTopologyContext;
import org.apache.storm.tuple.Fields;

/** A grouping on fields under which keys that are equal in Python reach one task, whoever emitted them. */
public final class KeyGrouping implements CustomStreamGrouping {
    private static final long serialVersionUID = 1L;

    private final String spec;
    private transient int[] positions;
    private transient List<List<Integer>> choices;

    /** The spec is JSON: {"fields": [...]}. */
    public KeyGrouping(String spec) {
        this.spec = spec;
    }

    List<String> fields() {
        return Json.strings(Json.parseObject(spec).get("fields"));
    }

    @Override
    public void prepare(WorkerTopologyContext context, GlobalStreamId stream, List<Integer> targetTasks) {
        Fields emitted = context.getComponentOutputFields(stream);
        positions = fields().stream().mapToInt(emitted::fieldIndex).toArray();
        choices = new ArrayList<>();
        targetTasks.stream().sorted().forEach(task -> choices.add(Collections.singletonList(task)));
    }

    @Override
    public List<Integer> chooseTasks(int taskId, List<Object> values) {
        return choices.get(choices.size() == 1 ? 0 : KeyHash.index(values, positions, choices.size()));
    }
}
