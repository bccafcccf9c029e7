import org.apache.storm.utils.DRPCClient;
import org.apache.storm.utils.Utils;

/** Arguments: host, port, function, and the function's own. */
public class Caller {
    public static void main(String[] args) throws Exception {
        try (DRPCClient client = new DRPCClient(Utils.readDefaultConfig(), args[0], Integer.parseInt(args[1]))) {
            System.out.println(client.execute(args[2], args[3]));
        }
    }
}
