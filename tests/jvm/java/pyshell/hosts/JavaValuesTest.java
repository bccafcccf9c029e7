package pyshell.hosts;

import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;

import java.math.BigDecimal;
import java.math.BigInteger;
import java.nio.ByteBuffer;
import java.time.LocalDate;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Optional;
import org.junit.Test;

public class JavaValuesTest {
    private final List<Class<?>> passedAsText = new ArrayList<>();
    private final JavaValues values = new JavaValues(true, passedAsText::add);

    @Test
    public void javasOwnTypesTakeThePlainFormThatPythonKnows() {
        List<Object> given = Arrays.asList(-1, (short) 2, 0.1f, new BigDecimal("1.50"), BigInteger.TEN, 'c',
            new int[] {3}, Collections.singletonMap(4, Collections.singleton(5)), LocalDate.of(2024, 1, 2));
        List<Object> plain = Arrays.asList(-1L, 2L, 0.1, 1.5, 10L, "c",
            Arrays.asList(3L), Collections.singletonMap("4", Arrays.asList(5L)), "2024-01-02");
        assertEquals(plain, values.plainRow(given));
        assertEquals(Collections.emptyList(), passedAsText);
    }

    @Test
    public void aBufferGivesWhatRemainsAndIsLeftAsItWas() {
        ByteBuffer buffer = ByteBuffer.wrap(new byte[] {1, 2, 3}, 1, 2);
        assertArrayEquals(new byte[] {2, 3}, (byte[]) values.plain(buffer));
        assertEquals(2, buffer.remaining());
    }

    @Test
    public void anyOtherObjectIsReportedOrRefused() {
        assertEquals("Optional[1]", values.plain(Optional.of(1)));
        assertEquals(Collections.singletonList(Optional.class), passedAsText);
        assertThrows(JavaValues.Unfaithful.class, () -> values.plain(Arrays.asList(new Object())));
        List<Object> loop = new ArrayList<>();
        loop.add(loop);
        assertThrows(JavaValues.Unfaithful.class, () -> values.plain(loop));
    }
}
