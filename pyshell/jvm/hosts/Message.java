package pyshell.hosts;

import org.apache.storm.multilang.ShellMsg;

/** What a child sent. */
final class Message extends ShellMsg {
    /** Its share of what was read. Reads take many messages at once, so only sums are exact. */
    long bytes;
    /** Whether the next message is known to be on its way. */
    boolean moreFollow;

    Message() {
        setStream("default");
    }
}
