package pyshell.hosts;

import java.io.IOException;
import java.util.List;

/**
 * The seam between a host and the form of its frames. One thread reads. Writers hold the lock of the FrameOutput
 * that they write to.
 */
interface Wire {
    /** The child's next message. EOFException at the end, and another IOException for garbage. */
    Message read() throws IOException;

    /** Whether Packed values may be written as they are. */
    boolean carriesPacked();

    /** The values are what `JavaValues.plain` gave. Consecutive inputs have consecutive ids. */
    void input(long id, String component, String stream, int task, List<Object> values) throws IOException;

    /** Asks a bolt for a sync. With `finish` it first works on all that it holds, if it knows how. */
    void heartbeat(boolean finish) throws IOException;

    /**
     * A spout's command. The argument is a message id, or for `next` how many emits are wanted. Says whether a
     * sync will follow, as one always does if it is `needed`.
     */
    boolean command(String name, Object argument, boolean needed) throws IOException;

    void taskIds(List<Integer> tasks) throws IOException;

    /** How many bytes have yet to reach the output. */
    long heldBack();

    void flush() throws IOException;
}
