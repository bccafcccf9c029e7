package pyshell.hosts;

import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.slf4j.LoggerFactory;

/** Hands errors to Storm on a thread of its own. Storm writes them to ZooKeeper, which may take any time. */
final class ErrorReports {
    static final int MAX_WAITING = 50;
    private static final int FINISH_SECONDS = 2;

    private final Consumer<Throwable> storm;
    private final ThreadPoolExecutor thread =
        new ThreadPoolExecutor(0, 1, 10, TimeUnit.SECONDS, new ArrayBlockingQueue<>(MAX_WAITING), work -> {
            Thread made = new Thread(work, "pyshell-errors");
            made.setDaemon(true);
            return made;
        });

    ErrorReports(Consumer<Throwable> storm) {
        this.storm = storm;
    }

    /** Never waits. What Storm cannot take in time goes to the log alone. */
    void add(Throwable error) {
        try {
            thread.execute(() -> storm.accept(error));
        } catch (RejectedExecutionException full) {
            LoggerFactory.getLogger(ErrorReports.class).warn("Not added to Storm's errors", error);
        }
    }

    /** Gives the waiting reports a moment, before the worker ends. */
    void finish() throws InterruptedException {
        thread.shutdown();
        thread.awaitTermination(FINISH_SECONDS, TimeUnit.SECONDS);
    }
}
