package pyshell.hosts;

import java.io.ByteArrayOutputStream;
import java.io.EOFException;
import java.io.FilterInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.charset.StandardCharsets;

/** A child's stdout, counted. */
final class FrameInput extends FilterInputStream {
    private static final int MAX_REPLY_BYTES = 10_000;

    /** Only the reading thread adds to it. Whoever watches for silence sees it stand still. */
    volatile long total;

    FrameInput(InputStream source) {
        super(source);
    }

    @Override
    public int read(byte[] into, int offset, int length) throws IOException {
        int count = in.read(into, offset, length);
        total += Math.max(0, count);
        return count;
    }

    /** The reply to the handshake, and not a byte more: what follows may be on another wire. */
    String readReply() throws IOException {
        ByteArrayOutputStream bytes = new ByteArrayOutputStream();
        for (int next = in.read(); next >= 0; next = in.read()) {
            bytes.write(next);
            total++;
            if (next == '\n' || bytes.size() > MAX_REPLY_BYTES) {
                String text = new String(bytes.toByteArray(), StandardCharsets.UTF_8).trim();
                if (text.endsWith("\nend")) {
                    return text.substring(0, text.length() - "end".length());
                }
                if (next != '\n' || !text.isEmpty() && !text.startsWith("{")) {
                    return text;
                }
            }
        }
        throw new EOFException();
    }
}
