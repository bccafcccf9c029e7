package pyshell.hosts;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.io.SerializedString;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.OutputStream;
import java.io.UncheckedIOException;

/**
 * Frames on their way to a child. Senders only fill a buffer, so a full pipe blocks nobody but the writing
 * thread, which takes all that has gathered in one write. The hosts bound what they send.
 */
final class FrameOutput {
    interface Frame {
        void writeTo(JsonGenerator out) throws IOException;
    }

    private static final SerializedString END = new SerializedString("\nend\n");
    private static final long LINGER_MILLIS = 1;

    private final ByteArrayOutputStream buffer = new ByteArrayOutputStream();
    private final JsonGenerator generator;
    private long bytesTaken;
    private boolean filled;
    private boolean urgent;
    private boolean closed;

    FrameOutput() throws IOException {
        generator = Json.FACTORY.createGenerator(buffer).setRootValueSeparator(null);
    }

    /** Queues a frame, and returns the number of bytes sent so far. */
    synchronized long send(Frame frame) {
        if (!urgent) {
            urgent = true;
            notifyAll();
        }
        return append(frame);
    }

    /** Queues a frame that may wait a moment for company. */
    synchronized long sendSoon(Frame frame) {
        if (!filled) {
            notifyAll();
        }
        return append(frame);
    }

    private long append(Frame frame) {
        if (!closed) {
            try {
                frame.writeTo(generator);
                generator.writeRaw(END);
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
            filled = true;
        }
        return bytesTaken + buffer.size() + generator.getOutputBuffered();
    }

    /** The child reads what is queued, then the end of its input. */
    synchronized void close() {
        closed = true;
        notifyAll();
    }

    void pumpInto(OutputStream stdin) {
        try (OutputStream pipe = stdin) {
            for (byte[] bytes = take(); bytes.length > 0; bytes = take()) {
                pipe.write(bytes);
                pipe.flush();
            }
        } catch (IOException | InterruptedException childIsGone) {
            // The reading thread finds out why.
            close();
        }
    }

    private synchronized byte[] take() throws IOException, InterruptedException {
        while (!filled && !closed) {
            wait();
        }
        if (!urgent && !closed) {
            wait(LINGER_MILLIS);
        }
        generator.flush();
        byte[] bytes = buffer.toByteArray();
        buffer.reset();
        bytesTaken += bytes.length;
        filled = false;
        urgent = false;
        return bytes;
    }
}
