package pyshell.hosts;

import java.nio.charset.StandardCharsets;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Deque;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.apache.storm.generated.ComponentObject;
import org.apache.storm.generated.Grouping;
import org.apache.storm.generated.JavaObject;
import org.apache.storm.task.ShellBolt;
import org.apache.storm.task.TopologyContext;
import org.apache.storm.utils.Utils;

/** What the topology says about those who read a task's streams. */
final class Readers {
    private Readers() {
    }

    static final class Stream {
        final String name;
        /** Who keeps the stream to plain values; null if only Python reads it. */
        String reader;
        boolean takesBytes = true;

        Stream(String name) {
            this.name = name;
        }

        Map<String, Object> forHandshake() {
            Map<String, Object> described = new HashMap<>();
            described.put("name", name);
            described.put("reader", reader);
            described.put("bytes", takesBytes);
            return described;
        }
    }

    static List<Stream> streams(TopologyContext context) {
        List<Stream> streams = new ArrayList<>();
        for (String name : context.getThisStreams()) {
            Stream stream = new Stream(name);
            context.getThisTargets().getOrDefault(name, Collections.emptyMap()).forEach((bolt, grouping) -> {
                if (stream.takesBytes) { // Otherwise the strictest reader is found.
                    consider(stream, bolt, context.getRawTopology().get_bolts().get(bolt).get_bolt_object(), grouping);
                }
            });
            streams.add(stream);
        }
        return streams;
    }

    private static void consider(Stream stream, String name, ComponentObject bolt, Grouping grouping) {
        byte[] serialised = bolt.is_set_serialized_java() ? bolt.get_serialized_java() : null;
        BoltHost host = ours(BoltHost.class, bolt.is_set_java_object() ? bolt.get_java_object() : null, serialised);
        if (host == null ? bolt.is_set_shell() || mentions(serialised, ShellBolt.class) : !host.runsPython()) {
            stream.reader = "the shell bolt '" + name + "'";
            stream.takesBytes = false;
        } else if (host == null) {
            stream.reader = "the Java bolt '" + name + "'";
        } else if ((grouping.is_set_custom_object() || grouping.is_set_custom_serialized()) && keys(grouping) == null) {
            stream.reader = "the Java grouping of '" + name + "'";
        }
    }

    private static KeyGrouping keys(Grouping grouping) {
        return ours(
            KeyGrouping.class,
            grouping.is_set_custom_object() ? grouping.get_custom_object() : null,
            grouping.is_set_custom_serialized() ? grouping.get_custom_serialized() : null);
    }

    /** The object if it is of this class, and else null. Others are not built, which could have effects. */
    private static <T> T ours(Class<T> kind, JavaObject described, byte[] serialised) {
        Object found = null;
        if (described != null && described.get_full_class_name().equals(kind.getName())) {
            try { // Not by Storm's own helper, which Storm 1 lacks.
                found = kind.getConstructor(String.class).newInstance(described.get_args_list().get(0).get_string_arg());
            } catch (ReflectiveOperationException error) {
                throw new IllegalArgumentException("Cannot build " + described, error);
            }
        } else if (mentions(serialised, kind)) {
            found = Utils.javaDeserialize(serialised, Object.class);
        }
        return kind.isInstance(found) ? kind.cast(found) : null;
    }

    /** A serialised object names its class and all the classes above it. */
    private static boolean mentions(byte[] serialised, Class<?> kind) {
        return serialised != null && new String(serialised, StandardCharsets.ISO_8859_1).contains(kind.getName());
    }

    /** The handshake's context. In it a KeyGrouping looks like the grouping on fields that it stands for. */
    static Map<?, ?> context(TopologyContext context) {
        Map<?, ?> json = Json.parseObject(context.toJSONString());
        context.getThisSources().forEach((source, grouping) ->
            show(grouping, json, "source->stream->grouping", source.get_componentId(), source.get_streamId()));
        context.getThisTargets().forEach((stream, bolts) ->
            bolts.forEach((bolt, grouping) -> show(grouping, json, "stream->target->grouping", stream, bolt)));
        return json;
    }

    @SuppressWarnings("unchecked")
    private static void show(Grouping grouping, Map<?, ?> json, String... path) {
        KeyGrouping keys = keys(grouping);
        if (keys != null) {
            Map<String, Object> entry = (Map<String, Object>) json;
            for (String step : path) {
                entry = (Map<String, Object>) entry.get(step);
            }
            entry.put("type", "FIELDS");
            entry.put("fields", keys.fields());
        }
    }

    /** Whether the task's own emits can come back to its component. */
    static boolean onCycle(TopologyContext context) {
        Set<String> reached = new HashSet<>();
        Deque<String> unvisited = new ArrayDeque<>(Collections.singleton(context.getThisComponentId()));
        while (!unvisited.isEmpty()) {
            for (Map<String, Grouping> bolts : context.getTargets(unvisited.pop()).values()) {
                bolts.keySet().stream().filter(reached::add).forEach(unvisited::add);
            }
        }
        return reached.contains(context.getThisComponentId());
    }
}
