package pyshell.hosts;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.concurrent.TimeUnit;

/** When a dead child starts again, and when it has died too often. */
final class Restarts {
    static final String LIMIT_KEY = "pyshell.max.restarts";
    static final int DEFAULT_LIMIT = 5;
    static final int PERIOD_MINUTES = 10;

    final int limit;
    private final Deque<Long> recent = new ArrayDeque<>();

    Restarts(int limit) {
        this.limit = limit;
    }

    /** Records a death, and says whether another try is allowed. */
    boolean allowAnother() {
        long now = System.nanoTime();
        recent.removeIf(death -> now - death > TimeUnit.MINUTES.toNanos(PERIOD_MINUTES));
        recent.add(now);
        return recent.size() <= limit;
    }

    /** A quarter of a second, doubling to 16 s. */
    long delayMillis() {
        return 250L << Math.min(recent.size() - 1, 6);
    }
}
