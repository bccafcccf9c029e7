package pyshell.hosts;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertTrue;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.TimeUnit;
import java.util.function.Predicate;
import java.util.stream.IntStream;
import org.junit.Test;

public class SuspectsTest {
    private final Suspects<Input> suspects = new Suspects<>();
    private final List<Integer> failed = new ArrayList<>();
    private final List<Integer> culprits = new ArrayList<>();
    private int crashes;
    private int restartsUsed;

    /** Plays a bolt that acks nothing until all is sent. One that does not hold acks when it is asked to finish. */
    private void run(Predicate<List<Integer>> crashesWith, boolean holds, int... numbers) {
        IntStream.of(numbers).mapToObj(Input::new).forEach(suspects.waiting::add);
        List<Input> open = new ArrayList<>();
        while (!suspects.waiting.isEmpty()) {
            boolean alone = suspects.mustGoAlone(suspects.waiting.peek());
            if (alone && !holds) {
                open.clear();
            }
            suspects.alone = alone ? suspects.waiting.peek() : null;
            open.add(suspects.waiting.poll());
            List<Integer> held = new ArrayList<>();
            open.forEach(input -> held.add(input.number));
            if (crashesWith.test(held)) {
                Suspects.Finding<Input> finding = suspects.onCrash(open, true);
                open = new ArrayList<>();
                finding.toFail.forEach(input -> failed.add(input.number));
                if (finding.culprit != null) {
                    culprits.add(finding.culprit.number);
                }
                restartsUsed += finding.restarts;
                assertTrue(++crashes < 50);
            } else if (alone) {
                suspects.acquit(!holds);
            }
        }
    }

    @Test
    public void onlyTheCulpritsAreFailedAndNoRestartIsUsed() {
        run(open -> open.contains(3) || open.contains(7), false, 1, 2, 3, 4, 5, 6, 7, 8);
        assertEquals(Arrays.asList(3, 7), culprits);
        assertEquals(culprits, failed);
        assertEquals(0, restartsUsed);
    }

    @Test
    public void theReplayOfACulpritCostsOneCrash() {
        run(open -> open.contains(3), false, 1, 2, 3);
        run(open -> open.contains(3), false, 4, 3, 5);
        assertEquals(Arrays.asList(3, 3), failed);
        assertEquals(4, crashes);
    }

    @Test
    public void aBoltThatHoldsItsInputsStillGivesAwayTheCulprit() {
        run(open -> open.contains(3), true, 1, 2, 3, 4);
        assertEquals(Collections.singletonList(3), failed);
        assertEquals(0, restartsUsed);
    }

    @Test
    public void aCrashThatDoesNotComeBackFailsNothingAndUsesARestart() {
        run(open -> open.size() == 3 && crashes == 0, false, 1, 2, 3, 4);
        assertEquals(Collections.emptyList(), failed);
        assertEquals(1, restartsUsed);
    }

    @Test
    public void whenNoSingleInputIsToBlameNoneIsNamedAndRestartsAreUsed() {
        run(open -> open.size() == 3, true, 1, 2, 3);
        assertEquals(Collections.emptyList(), culprits);
        assertEquals(3, failed.size());
        assertEquals(2, restartsUsed);
    }

    @Test
    public void aProcessThatNeverGotReadyCastsNoSuspicion() {
        Input input = new Input(1);
        assertEquals(1, suspects.onCrash(new ArrayList<>(Arrays.asList(input)), false).restarts);
        assertEquals(0, input.crashes);
    }

    @Test
    public void restartsAreGivenBackAndRunOutWithinTheirPeriod() {
        Restarts restarts = new Restarts(2);
        for (int used : new int[] {1, 1, 0, -1, 1}) {
            assertTrue(restarts.allowAnother(used, 0));
        }
        assertEquals(500, restarts.delayMillis());
        assertFalse(restarts.allowAnother(1, 0));
        assertTrue(restarts.allowAnother(1, TimeUnit.MINUTES.toNanos(11)));
    }

    private static final class Input extends Suspects.Suspect {
        final int number;

        Input(int number) {
            this.number = number;
        }

        @Override
        int fingerprint() {
            return number;
        }
    }
}
