package pyshell.hosts;

import java.util.ArrayDeque;
import java.util.Deque;

/**
 * The syncs that a spout's child owes, and the emits that Storm has yet to take. The reading thread adds, and the
 * executor's thread takes.
 */
final class Turns {
    static final int MAX_QUEUED_EMITS = 1000;
    static final long MAX_QUEUED_BYTES = 4 << 20;

    private Deque<Message> emits = new ArrayDeque<>();
    private long queuedBytes;
    private long asked;
    private long answered;
    private boolean abandoned;

    /** Counts a sync that is to come, and returns its number. */
    synchronized long expectSync() {
        return ++asked;
    }

    synchronized void onSync() {
        answered = Math.min(asked, answered + 1);
        notifyAll();
    }

    /** Whether that sync has come, or never will. */
    synchronized boolean hasAnswered(long sync) {
        return answered >= sync || abandoned;
    }

    synchronized void abandon() {
        abandoned = true;
        notifyAll();
    }

    /** Waits while the queue is full, so that the pipe fills and the child's `emit` waits too. */
    synchronized void add(Message emit) throws InterruptedException {
        while (!abandoned && (emits.size() >= MAX_QUEUED_EMITS || queuedBytes >= MAX_QUEUED_BYTES)) {
            notifyAll();
            wait();
        }
        emits.add(emit);
        queuedBytes += emit.bytes;
        if (!emit.moreFollow || emit.areTaskIdsNeeded()) {
            notifyAll();
        }
    }

    /** Swaps an empty queue for the emits. If there are none, first waits for some or for the sync. */
    synchronized Deque<Message> take(Deque<Message> empty, long sync) throws InterruptedException {
        while (emits.isEmpty() && !hasAnswered(sync)) {
            wait();
        }
        if (emits.isEmpty()) {
            return empty;
        }
        Deque<Message> taken = emits;
        emits = empty;
        queuedBytes = 0;
        notifyAll();
        return taken;
    }

    /** Not while emits wait here: the child may be waiting for Storm. */
    synchronized boolean awaitsChild() {
        return answered < asked && emits.isEmpty();
    }
}
