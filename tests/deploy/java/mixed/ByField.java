package mixed;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.grouping.CustomStreamGrouping;
import org.apache.storm.task.WorkerTopologyContext;

/** Counts from the last task, which no built-in grouping does. */
public class ByField implements CustomStreamGrouping {
    private static final long serialVersionUID = 1L;
    private final int field;
    private transient List<Integer> tasks;

    public ByField(Integer field) {
        this.field = field;
    }

    @Override
    public void prepare(WorkerTopologyContext context, GlobalStreamId stream, List<Integer> targets) {
        tasks = new ArrayList<>(targets);
        tasks.sort(Collections.reverseOrder());
    }

    @Override
    public List<Integer> chooseTasks(int source, List<Object> values) {
        return Collections.singletonList(tasks.get(((Number) values.get(field)).intValue()));
    }
}
