package pyshell.hosts;

import java.lang.reflect.Array;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.time.temporal.TemporalAccessor;
import java.util.ArrayList;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.function.Consumer;

/** Turns what any component emitted into the few classes that the wires write. */
final class JavaValues {
    private static final int MAX_DEPTH = 200;

    private final boolean keepsPacked;
    private final Consumer<Class<?>> onText;

    /** `onText` hears of each object that can only be passed on as its `toString()`. */
    JavaValues(boolean keepsPacked, Consumer<Class<?>> onText) {
        this.keepsPacked = keepsPacked;
        this.onText = onText;
    }

    List<Object> plainRow(List<Object> values) {
        List<Object> row = new ArrayList<>(values.size());
        for (int i = 0; i < values.size(); i++) {
            row.add(plain(values.get(i)));
        }
        return row;
    }

    /** Null, or a String, Long, BigInteger, Double, Boolean, byte[], List, Map or Packed. */
    Object plain(Object value) {
        return plain(value, MAX_DEPTH);
    }

    private Object plain(Object value, int depthLeft) {
        if (value instanceof Packed) {
            return keepsPacked ? value : ((Packed) value).open(Packed.FOR_JSON);
        }
        if (value == null || value instanceof String || value instanceof Long || value instanceof Double
            || value instanceof Boolean || value instanceof byte[]) {
            return value;
        }
        if (value instanceof Number) {
            return number((Number) value);
        }
        if (value instanceof ByteBuffer) {
            byte[] bytes = new byte[((ByteBuffer) value).remaining()];
            ((ByteBuffer) value).duplicate().get(bytes);
            return bytes;
        }
        if (depthLeft == 0) {
            throw new Unfaithful("a value nested more than " + MAX_DEPTH + " deep, or one that contains itself");
        }
        if (value instanceof Map) {
            Map<String, Object> map = new LinkedHashMap<>();
            ((Map<?, ?>) value).forEach((key, item) -> map.put(text(key), plain(item, depthLeft - 1)));
            return map;
        }
        List<Object> list = new ArrayList<>();
        if (value instanceof Iterable) {
            ((Iterable<?>) value).forEach(item -> list.add(plain(item, depthLeft - 1)));
        } else if (value.getClass().isArray()) {
            for (int i = 0; i < Array.getLength(value); i++) {
                list.add(plain(Array.get(value, i), depthLeft - 1));
            }
        } else {
            return text(value);
        }
        return list;
    }

    /** By way of its text, as in JSON, so that the Float 0.1 is 0.1 in Python too. */
    private Object number(Number number) {
        if (number instanceof Integer) {
            return number.longValue();
        }
        String text = number.toString();
        try {
            return text.matches("-?\\d+") ? whole(new BigInteger(text)) : Double.valueOf(text);
        } catch (NumberFormatException noNumber) {
            throw new Unfaithful("a " + number.getClass().getName() + ", whose text is no number");
        }
    }

    /** About how many bytes these take. Java's own lists and maps are not looked into. */
    static long size(List<Object> values) {
        long bytes = 0;
        for (Object value : values) {
            bytes += value instanceof Packed ? ((Packed) value).length()
                : value instanceof String ? ((String) value).length()
                : value instanceof byte[] ? ((byte[]) value).length : Long.BYTES;
        }
        return bytes;
    }

    static Object whole(BigInteger number) {
        return number.bitLength() < Long.SIZE ? (Object) number.longValue() : number;
    }

    private String text(Object value) {
        String text = String.valueOf(value);
        boolean isItsText = value == null || value instanceof CharSequence || value instanceof Character
            || value instanceof Number || value instanceof Boolean || value instanceof Enum || value instanceof UUID
            || value instanceof TemporalAccessor;
        if (!isItsText) {
            if (text.startsWith(value.getClass().getName() + "@")) {
                throw new Unfaithful("a " + value.getClass().getName() + ", which has no form outside Java");
            }
            onText.accept(value.getClass());
        }
        return text;
    }

    /** Its message says what a tuple holds that cannot be handed on. */
    static final class Unfaithful extends RuntimeException {
        private static final long serialVersionUID = 1L;

        Unfaithful(String what) {
            super(what, null, false, false);
        }
    }
}
