package pyshell.hosts;

import java.nio.charset.StandardCharsets;
import java.util.Comparator;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;

/** The secrets among a topology's credentials. */
final class Secrets {
    private static final String PREFIX = "pyshell.secret.";
    /** A shorter one would match ordinary words. */
    private static final int SHORTEST_HIDDEN = 6;

    final Map<String, String> byName = new HashMap<>();
    /** Longest first, as one secret may hold another. */
    private final Map<String, String> placeholders =
        new TreeMap<>(Comparator.comparingInt(String::length).reversed().thenComparing(Comparator.naturalOrder()));

    Secrets(Map<String, String> credentials) {
        if (credentials != null) {
            credentials.forEach(this::add);
        }
    }

    private void add(String key, String value) {
        if (!key.startsWith(PREFIX)) {
            return;
        }
        String name = key.substring(PREFIX.length());
        byName.put(name, value);
        // Line by line, which is how printed text arrives.
        for (String form : (value + "\n" + percentEncoded(value)).split("\\R")) {
            if (value.length() >= SHORTEST_HIDDEN && form.trim().length() >= SHORTEST_HIDDEN) {
                placeholders.put(form.trim(), "{secret:" + name + "}");
            }
        }
    }

    /** For text that is to go to a log. */
    String hiddenIn(String text) {
        String hidden = text;
        for (Map.Entry<String, String> each : placeholders.entrySet()) {
            hidden = hidden == null ? null : hidden.replace(each.getKey(), each.getValue());
        }
        return hidden;
    }

    /** As Python puts it in a URL. URLEncoder treats spaces, stars and tildes differently. */
    private static String percentEncoded(String value) {
        StringBuilder encoded = new StringBuilder();
        for (byte each : value.getBytes(StandardCharsets.UTF_8)) {
            boolean plain = each > 0 && (Character.isLetterOrDigit(each) || "_.-~".indexOf(each) >= 0);
            encoded.append(plain ? String.valueOf((char) each) : String.format("%%%02X", each));
        }
        return encoded.toString();
    }
}
