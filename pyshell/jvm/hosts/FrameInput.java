package pyshell.hosts;

import java.io.IOException;
import java.io.InputStream;

/** A child's stdout with the `end` lines blanked, so that one parser can read frame after frame. */
final class FrameInput extends InputStream {
    private static final byte[] END_LINE = {'\n', 'e', 'n', 'd'};

    /** Set by every read, and cleared by whoever watches for silence. */
    volatile boolean heard;

    private final InputStream source;
    private final byte[] buffer = new byte[1 << 16];
    private int position;
    private int limit;
    private int matched;

    FrameInput(InputStream source) {
        this.source = source;
    }

    @Override
    public int read(byte[] into, int offset, int length) throws IOException {
        if (position == limit && !fill()) {
            return -1;
        }
        int count = Math.min(length, limit - position);
        System.arraycopy(buffer, position, into, offset, count);
        position += count;
        return count;
    }

    @Override
    public int read() throws IOException {
        return position == limit && !fill() ? -1 : buffer[position++] & 0xff;
    }

    private boolean fill() throws IOException {
        position = 0;
        limit = Math.max(0, source.read(buffer));
        heard = true;
        // No line of JSON starts with an `e`, so each letter can go before the next is known.
        int state = matched;
        for (int i = 0; i < limit; i++) {
            if (buffer[i] == '\n') {
                state = 1;
            } else if (state != 0) {
                if (state < END_LINE.length && buffer[i] == END_LINE[state]) {
                    buffer[i] = ' ';
                    state++;
                } else {
                    state = 0;
                }
            }
        }
        matched = state;
        return limit > 0;
    }
}
