package pyshell.local;

import java.lang.reflect.Field;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Objects;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicReference;
import java.util.stream.Collectors;
import org.apache.storm.ProcessSimulator;
import org.apache.storm.daemon.Task;
import org.apache.storm.executor.ExecutorShutdown;
import org.apache.storm.spout.ISpout;
import org.apache.storm.task.IBolt;

/**
 * Stops every task at once, as a supervisor does by signalling all of a worker's processes. A worker by itself
 * stops one task after another, and the last would get none of the grace period.
 */
final class Shutdown {
    static void within(int graceSeconds) throws InterruptedException, ReflectiveOperationException {
        List<ProcessHandle> family = ProcessHandle.current().descendants().collect(Collectors.toList());
        long deadline = System.nanoTime() + TimeUnit.SECONDS.toNanos(graceSeconds);
        runTogether(taskStoppers(), deadline);
        runTogether(Collections.singletonList(ProcessSimulator::killAllProcesses), deadline);
        // A component that was still opening is not closed by Storm.
        ProcessHandle.current().children().forEach(ProcessHandle::destroy);
        while (ProcessHandle.current().children().count() > 0 && System.nanoTime() < deadline) {
            Thread.sleep(20);
        }
        ProcessHandle.current().descendants().forEach(ProcessHandle::destroyForcibly);
        family.forEach(ProcessHandle::destroyForcibly);
    }

    @SuppressWarnings("unchecked")
    private static List<Runnable> taskStoppers() throws ReflectiveOperationException {
        List<Runnable> stoppers = new ArrayList<>();
        for (Object worker : ProcessSimulator.getAllProcessHandles()) {
            // Taken from the worker, which would otherwise close each component a second time.
            List<ExecutorShutdown> executors =
                ((AtomicReference<List<ExecutorShutdown>>) field(worker, "executorsAtom")).getAndSet(new ArrayList<>());
            for (ExecutorShutdown executor : executors) {
                stoppers.add(executor::shutdown);
                // The tasks that share an executor would still wait for each other. Our hosts may be stopped twice.
                ((List<Task>) field(executor, "taskDatas")).stream()
                    .filter(Objects::nonNull)
                    .skip(1)
                    .map(Task::getTaskObject)
                    .filter(code -> code.getClass().getName().startsWith("pyshell.hosts."))
                    .forEach(host -> stoppers.add(host instanceof IBolt ? ((IBolt) host)::cleanup : ((ISpout) host)::close));
            }
        }
        return stoppers;
    }

    private static void runTogether(List<Runnable> jobs, long deadline) throws InterruptedException {
        ExecutorService threads = Executors.newCachedThreadPool();
        jobs.forEach(threads::submit);
        threads.shutdown();
        threads.awaitTermination(deadline - System.nanoTime(), TimeUnit.NANOSECONDS);
    }

    /** A private field of Storm's. A local run always has the one release that the locks name. */
    static Object field(Object owner, String name) throws ReflectiveOperationException {
        Field field = owner.getClass().getDeclaredField(name);
        field.setAccessible(true);
        return field.get(owner);
    }
}
