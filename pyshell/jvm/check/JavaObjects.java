package pyshell.check;

import java.lang.invoke.MethodType;
import java.lang.reflect.Constructor;
import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.storm.grouping.CustomStreamGrouping;
import org.apache.storm.spout.ISpout;
import org.apache.storm.task.IBolt;
import org.apache.storm.topology.IBasicBolt;

/**
 * Prints a line for each class that a worker could not build or use. It runs none of their code.
 * An argument is a role, a class, and the types of the constructor's arguments, with spaces between.
 */
public final class JavaObjects {
    public static void main(String[] args) {
        for (String each : args) {
            List<String> words = Arrays.asList(each.split(" "));
            try {
                Class<?> type = Class.forName(words.get(1), false, JavaObjects.class.getClassLoader());
                checkRole(type, words.get(0));
                checkConstructor(type, String.join(", ", words.subList(2, words.size())));
            } catch (ClassNotFoundException | LinkageError elsewhere) {
                // The cluster may have libraries that are not in the jar.
            }
        }
    }

    private static void checkRole(Class<?> type, String role) {
        Class<?> needed = role.equals("spout") ? ISpout.class : role.equals("bolt") ? IBolt.class : CustomStreamGrouping.class;
        if (needed.isAssignableFrom(type)) {
            return;
        }
        if (needed == IBolt.class && IBasicBolt.class.isAssignableFrom(type)) {
            System.out.printf("%s is a basic bolt, which Storm runs only inside a BasicBoltExecutor. Name a class such as this: "
                + "public class Wrapped extends BasicBoltExecutor { public Wrapped() { super(new %s(...)); } }%n",
                type.getName(), type.getSimpleName());
        } else {
            System.out.printf("%s cannot be a %s: it does not implement %s.%n", type.getName(), role, needed.getName());
        }
    }

    private static void checkConstructor(Class<?> type, String given) {
        List<Constructor<?>> constructors = Arrays.asList(type.getConstructors());
        if (constructors.stream().anyMatch(each -> parameters(each, false).equals(given))) {
            return;
        }
        String found = constructors.stream().map(each -> "(" + parameters(each, false) + ")").sorted().collect(Collectors.joining(", "));
        String fix = constructors.stream().anyMatch(each -> parameters(each, true).equals(given))
            ? "Storm passes only boxed types: add that constructor, in the class or in a subclass"
            : "Change the arguments, with JavaLong(n) for a Long, or add that constructor with these boxed types";
        System.out.printf("%s has no public constructor (%s); it has %s. %s.%n",
            type.getName(), given, found.isEmpty() ? "none" : found, fix);
    }

    private static String parameters(Constructor<?> constructor, boolean boxed) {
        MethodType signature = MethodType.methodType(void.class, constructor.getParameterTypes());
        return (boxed ? signature.wrap() : signature).parameterList().stream()
            .map(type -> type == ByteBuffer.class || type.getName().startsWith("java.lang.") ? type.getSimpleName() : type.getTypeName())
            .collect(Collectors.joining(", "));
    }
}
