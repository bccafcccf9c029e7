package pyshell.hosts;

import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;

/**
 * Finds the input that crashes a bolt. It has no I/O and no clock.
 *
 * <p>After a crash the unsettled inputs go to the next process. If that crashes too, they go one at a time. An input
 * that crashes a process which holds no other is the culprit, and only it is failed. Its replays are known by their
 * values, and go alone from the start.
 */
final class Suspects<T extends Suspects.Suspect> {
    /** An input that saw this many crashes and was not found guilty is failed after all. */
    static final int MAX_CRASHES = 4;
    private static final int MAX_KNOWN = 1000;

    abstract static class Suspect {
        int crashes;

        /** A hash of the values. */
        abstract int fingerprint();
    }

    /** What to do about one crash. */
    static final class Finding<T> {
        T culprit;
        final List<T> toFail = new ArrayList<>();
        /** How many restarts it uses up: 1, 0 while the search goes on, or -1 to give back the first. */
        int restarts;
    }

    /** Those that have yet to be sent, in order. */
    final Deque<T> waiting = new ArrayDeque<>();
    /** The input that the process is working on alone. */
    T alone;

    private final Set<Integer> known = new LinkedHashSet<>();
    private boolean restartAtStake;

    boolean mustGoAlone(T input) {
        return input.crashes >= 2 || !known.isEmpty() && known.contains(input.fingerprint());
    }

    /** The process has worked through `alone`, and lives. */
    void acquit(boolean isSettled) {
        if (isSettled) {
            known.remove(alone.fingerprint());
        }
        alone = null;
    }

    /** `open` is what the process had not settled, oldest first. One that never got ready has touched none of it. */
    Finding<T> onCrash(List<T> open, boolean wasReady) {
        Finding<T> finding = new Finding<>();
        if (open.size() == 1 && open.get(0) == alone) {
            convict(finding);
        } else {
            int most = 0;
            if (open.remove(alone)) { // First next time, when the process holds nothing else.
                open.add(0, alone);
            }
            for (int i = open.size() - 1; i >= 0; i--) {
                T input = open.get(i);
                most = wasReady ? Math.max(most, ++input.crashes) : 0;
                if (input.crashes < MAX_CRASHES) {
                    waiting.addFirst(input);
                } else {
                    finding.toFail.add(input);
                }
            }
            finding.restarts = most > 1 && most < MAX_CRASHES ? 0 : 1;
            restartAtStake = most == 1 || restartAtStake && finding.restarts == 0;
        }
        alone = null;
        return finding;
    }

    private void convict(Finding<T> finding) {
        finding.culprit = alone;
        finding.toFail.add(alone);
        finding.restarts = restartAtStake && alone.crashes > 0 ? -1 : 0;
        restartAtStake = false;
        waiting.forEach(bystander -> bystander.crashes = 0);
        if (known.add(alone.fingerprint()) && known.size() > MAX_KNOWN) {
            known.remove(known.iterator().next());
        }
    }
}
