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

    /** Records a death that uses up 1 restart, or 0, or gives one back. Says whether another try is allowed. */
    boolean allowAnother(int used, long nowNanos) {
        recent.removeIf(death -> nowNanos - death > TimeUnit.MINUTES.toNanos(PERIOD_MINUTES));
        if (used > 0) {
            recent.add(nowNanos);
        } else if (used < 0) {
            recent.pollLast();
        }
        return recent.size() <= limit;
    }

    /** A quarter of a second, doubling to 16 s. */
    long delayMillis() {
        return 250L << Math.min(Math.max(0, recent.size() - 1), 6);
    }
}
