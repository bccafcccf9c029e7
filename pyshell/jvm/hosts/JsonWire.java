package pyshell.hosts;

import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.io.JsonEOFException;
import com.fasterxml.jackson.core.io.SerializedString;
import java.io.EOFException;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.util.Collections;
import java.util.List;

/** Standard multilang: each frame is one JSON value, then the line `end`. */
final class JsonWire implements Wire {
    private static final SerializedString END = new SerializedString("\nend\n");

    private final InputStream input;
    private final JsonGenerator out;
    private JsonParser parser;

    JsonWire(InputStream input, OutputStream output) throws IOException {
        this.input = new WithoutEndLines(input);
        out = Json.FACTORY.createGenerator(output).setRootValueSeparator(null);
    }

    @Override
    public Message read() throws IOException {
        if (parser == null) { // Not sooner, since making one waits for input.
            parser = Json.FACTORY.createParser(input);
        }
        try {
            return Json.readMessage(parser);
        } catch (JsonEOFException cutShort) {
            throw new EOFException();
        }
    }

    @Override
    public boolean carriesPacked() {
        return false;
    }

    @Override
    public void input(long id, String component, String stream, int task, List<Object> values) throws IOException {
        out.writeStartObject();
        out.writeStringField("id", Long.toString(id));
        out.writeStringField("comp", component);
        out.writeStringField("stream", stream);
        out.writeNumberField("task", task);
        endWith("tuple", values);
    }

    @Override
    public void heartbeat(boolean finish) throws IOException {
        input(0, null, "__heartbeat", -1, Collections.emptyList());
    }

    /** Multilang has no count for `next`, and several at once would keep acks from a spout that blocks. */
    @Override
    public boolean command(String name, Object argument, boolean needed) throws IOException {
        out.writeStartObject();
        out.writeStringField("command", name);
        endWith("id", "ack".equals(name) || "fail".equals(name) ? argument : "");
        return true;
    }

    private void endWith(String name, Object value) throws IOException {
        out.writeFieldName(name);
        Json.write(out, value);
        out.writeEndObject();
        out.writeRaw(END);
    }

    @Override
    public void taskIds(List<Integer> tasks) throws IOException {
        Json.write(out, tasks);
        out.writeRaw(END);
    }

    @Override
    public long heldBack() {
        return out.getOutputBuffered();
    }

    @Override
    public void flush() throws IOException {
        out.flush();
    }

    /** Blanks the `end` lines, so that one parser can read frame after frame. */
    private static final class WithoutEndLines extends InputStream {
        private static final byte[] END_LINE = {'\n', 'e', 'n', 'd'};

        private final InputStream source;
        private int matched;

        WithoutEndLines(InputStream source) {
            this.source = source;
        }

        @Override
        public int read() throws IOException {
            byte[] one = new byte[1];
            return read(one, 0, 1) < 0 ? -1 : one[0] & 0xff;
        }

        @Override
        public int read(byte[] into, int offset, int length) throws IOException {
            int count = source.read(into, offset, length);
            // No line of JSON starts with an `e`, so each letter can go before the next is known.
            for (int i = offset; i < offset + count; i++) {
                if (into[i] == '\n') {
                    matched = 1;
                } else if (matched != 0 && matched < END_LINE.length && into[i] == END_LINE[matched]) {
                    into[i] = ' ';
                    matched++;
                } else {
                    matched = 0;
                }
            }
            return count;
        }
    }
}
