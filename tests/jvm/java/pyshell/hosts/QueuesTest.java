package pyshell.hosts;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertTrue;

import java.util.ArrayDeque;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicInteger;
import org.junit.Test;

public class QueuesTest {
    @Test(timeout = 60_000)
    public void aSpoutsEmitsWaitOnceTheirBytesFillTheQueue() throws InterruptedException {
        Turns turns = new Turns();
        Message large = new Message();
        large.bytes = Turns.MAX_QUEUED_BYTES;
        turns.add(large);
        Thread reader = new Thread(() -> {
            try {
                turns.add(large);
            } catch (InterruptedException error) {
                throw new AssertionError(error);
            }
        });
        reader.start();
        while (reader.getState() != Thread.State.WAITING) {
            Thread.yield();
        }
        long sync = turns.expectSync();
        assertFalse(turns.awaitsChild());
        assertEquals(1, turns.take(new ArrayDeque<>(), sync).size());
        assertEquals(1, turns.take(new ArrayDeque<>(), sync).size());
        assertTrue(turns.awaitsChild());
    }

    @Test(timeout = 60_000)
    public void aReportNeverWaitsForZooKeeper() throws InterruptedException {
        CompletableFuture<Void> zooKeeperIsBack = new CompletableFuture<>();
        AtomicInteger written = new AtomicInteger();
        ErrorReports reports = new ErrorReports(error -> {
            zooKeeperIsBack.join();
            written.incrementAndGet();
        });
        for (int i = 0; i < ErrorReports.MAX_WAITING; i++) {
            reports.add(new Exception());
        }
        assertEquals(0, written.get());
        zooKeeperIsBack.complete(null);
        while (written.get() < ErrorReports.MAX_WAITING) {
            Thread.yield();
        }
        reports.finish();
    }
}
