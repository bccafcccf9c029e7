package pyshell.hosts;

import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.Queue;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.storm.Constants;
import org.apache.storm.executor.Executor;
import org.apache.storm.task.GeneralTopologyContext;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.tuple.AddressedTuple;
import org.apache.storm.tuple.TupleImpl;
import org.apache.storm.utils.JCQueue;
import org.slf4j.LoggerFactory;

/**
 * One executor's queues, which Storm bounds by count or not at all. No public interface shows them, so this is the
 * only class that uses Storm's internals. This base does nothing, and serves Storm 1, whose queues are others.
 *
 * <p>The tasks of an executor share one. It is also their lock for the collectors, which share the groupers.
 */
class Backpressure {
    static final long QUEUE_BYTES = 16 << 20;
    static final long POLL_MILLIS = 2;

    /** Whether an emit of this size would only pile up. */
    boolean outputIsFull(long tupleBytes) {
        return false;
    }

    /** Moves on what Storm could not deliver at once. Only for the executor's thread, which does so when idle. */
    void retryOutput() {
    }

    /** Makes senders wait once the input queue holds QUEUE_BYTES of tuples of this size. */
    void limitInput(long tupleBytes) {
    }

    static Backpressure of(TopologyContext context, Object collector) {
        String key = Backpressure.class.getName();
        if (context.getExecutorData(key) == null) {
            context.setExecutorData(key, find(context, collector));
        }
        return (Backpressure) context.getExecutorData(key);
    }

    private static Backpressure find(TopologyContext context, Object collector) {
        for (Object outer = collector; outer != null; outer = delegate(outer)) {
            Object executor = field(outer, "executor");
            if (executor != null) {
                return new OfStorm2(context, executor);
            }
        }
        LoggerFactory.getLogger(Backpressure.class)
            .warn("The queues of {} have no limit in bytes under this Storm", context.getThisComponentId());
        return new Backpressure();
    }

    private static Object delegate(Object collector) {
        Object inner = field(collector, "delegate");
        return inner == null ? field(collector, "_delegate") : inner; // As Storm 2.0 spells it.
    }

    private static Object field(Object owner, String name) {
        for (Class<?> kind = owner.getClass(); kind != null; kind = kind.getSuperclass()) {
            try {
                Field field = kind.getDeclaredField(name);
                field.setAccessible(true);
                return field.get(owner);
            } catch (ReflectiveOperationException notHere) {
                // The class above may have it.
            }
        }
        return null;
    }

    private static final class OfStorm2 extends Backpressure {
        /** A queue to other workers is 1,000 long, so smaller tuples cannot fill it past the limit. */
        private static final long LARGE_TUPLE_BYTES = QUEUE_BYTES / 1000;

        private final Executor executor;
        private final Queue<AddressedTuple> undelivered;
        private final AtomicInteger fillers = new AtomicInteger();
        private final AddressedTuple filler;

        OfStorm2(TopologyContext context, Object found) {
            executor = (Executor) found;
            undelivered = executor.getPendingEmits();
            filler = new AddressedTuple(context.getThisTaskId(), new Filler(executor.getWorkerTopologyContext(), fillers));
        }

        @Override
        boolean outputIsFull(long tupleBytes) {
            return !undelivered.isEmpty() || tupleBytes > LARGE_TUPLE_BYTES
                && executor.getWorkerData().getTransferQueue().size() * tupleBytes > QUEUE_BYTES;
        }

        @Override
        void retryOutput() {
            while (!undelivered.isEmpty() && executor.getExecutorTransfer().tryTransfer(undelivered.peek(), null)) {
                undelivered.poll();
            }
        }

        /**
         * Only a full queue stops senders, in other workers too. So the free places are filled with Storm's own
         * flush tuple, which the executor takes without calling the bolt.
         */
        @Override
        void limitInput(long tupleBytes) {
            JCQueue queue = executor.getReceiveQueue();
            if ((queue.size() - fillers.get()) * tupleBytes > QUEUE_BYTES) {
                while (queue.tryPublishDirect(filler)) {
                    fillers.incrementAndGet();
                }
            }
        }
    }

    private static final class Filler extends TupleImpl {
        private final AtomicInteger queued;

        Filler(GeneralTopologyContext context, AtomicInteger queued) {
            super(context, new ArrayList<>(), Constants.SYSTEM_COMPONENT_ID, (int) Constants.SYSTEM_TASK_ID,
                Constants.SYSTEM_FLUSH_STREAM_ID);
            this.queued = queued;
        }

        /** The executor asks once, when it takes the tuple from the queue. */
        @Override
        public String getSourceStreamId() {
            queued.decrementAndGet();
            return super.getSourceStreamId();
        }
    }
}
