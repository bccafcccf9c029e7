package pyshell.hosts;

import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;

/**
 * Frames on their way to a child. Senders only fill a buffer, so a full pipe blocks nobody but the writing
 * thread, which takes all that has gathered in one write. The hosts bound what they send.
 */
final class FrameOutput extends OutputStream {
    interface Frame {
        void writeTo(Wire wire) throws IOException;
    }

    private static final long LINGER_MILLIS = 1;
    private static final int KEPT_BYTES = 1 << 20;

    /** Null until the handshake has been answered. */
    private Wire wire;
    private ByteArrayOutputStream buffer = new ByteArrayOutputStream();
    private long written;
    private boolean filled;
    private boolean urgent;
    private boolean closed;

    synchronized void use(Wire chosen) {
        wire = chosen;
    }

    /** Queues a frame, which unless `atOnce` may wait 1 ms to share a write. Returns the bytes sent so far. */
    synchronized long send(Frame frame, boolean atOnce) {
        if (!filled || atOnce && !urgent) {
            notifyAll();
        }
        filled = true;
        urgent |= atOnce;
        apply(frame);
        return written + (wire == null ? 0 : wire.heldBack());
    }

    @Override
    public void write(int value) {
        write(new byte[] {(byte) value}, 0, 1);
    }

    @Override
    public void write(byte[] bytes, int offset, int length) {
        if (!closed) {
            buffer.write(bytes, offset, length);
        }
        written += length;
    }

    /** The child reads what is queued, then the end of its input. */
    @Override
    public synchronized void close() {
        flushWire();
        closed = true;
        notifyAll();
    }

    void pumpInto(OutputStream stdin) {
        try (OutputStream pipe = stdin) {
            ByteArrayOutputStream taken = new ByteArrayOutputStream();
            while ((taken = swapFor(taken)).size() > 0) {
                taken.writeTo(pipe);
                pipe.flush();
                taken = taken.size() > KEPT_BYTES ? new ByteArrayOutputStream() : taken;
                taken.reset();
            }
        } catch (IOException | InterruptedException childIsGone) {
            // The reading thread finds out why.
            close();
        }
    }

    private synchronized ByteArrayOutputStream swapFor(ByteArrayOutputStream empty) throws InterruptedException {
        while (!filled && !closed) {
            wait();
        }
        if (!urgent && !closed) {
            wait(LINGER_MILLIS);
        }
        flushWire();
        ByteArrayOutputStream full = buffer;
        buffer = empty;
        filled = false;
        urgent = false;
        return full;
    }

    private void flushWire() {
        if (wire != null) {
            apply(Wire::flush);
        }
    }

    private void apply(Frame frame) {
        try {
            frame.writeTo(wire);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
