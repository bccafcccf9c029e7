import java.util.List;
import org.apache.storm.generated.GlobalStreamId;
import org.apache.storm.grouping.CustomStreamGrouping;
import org.apache.storm.task.WorkerTopologyContext;

/** Fails on the first tuple. */
public class Throws implements CustomStreamGrouping {
    private static final long serialVersionUID = 1L;
    private transient List<Integer> tasks;
    private transient boolean hasThrown;

    @Override
    public void prepare(WorkerTopologyContext context, GlobalStreamId stream, List<Integer> targets) {
        tasks = targets;
    }

    @Override
    public List<Integer> chooseTasks(int task, List<Object> values) {
        if (!hasThrown) {
            hasThrown = true;
            throw new IllegalStateException("not the child's fault");
        }
        return tasks;
    }
}
