package pyshell.local;

import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.concurrent.Executors;
import org.apache.storm.LocalDRPC;
import org.apache.storm.drpc.DRPCSpout;
import org.apache.storm.generated.ComponentObject;
import org.apache.storm.generated.DRPCExecutionException;
import org.apache.storm.generated.DistributedRPC;
import org.apache.storm.generated.SpoutSpec;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.thrift.server.THsHaServer;
import org.apache.storm.thrift.transport.TNonblockingServerSocket;
import org.apache.storm.thrift.transport.TTransportException;
import org.apache.storm.utils.DRPCClient;
import org.apache.storm.utils.ObjectReader;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Storm's DRPC server for a local run. Storm's own launcher for it would listen on every interface. */
final class FunctionServer {
    private static final Logger LOG = LoggerFactory.getLogger(FunctionServer.class);

    /** Serves the topology's functions, if it has any. Returns false if it cannot. */
    @SuppressWarnings("resource")
    static boolean start(StormTopology topology, Map<String, Object> conf) {
        Set<String> functions = functionsOf(topology);
        if (functions.isEmpty()) {
            return true;
        }
        InetAddress loopback = InetAddress.getLoopbackAddress();
        int port = ObjectReader.getInt(conf.get("drpc.port"));
        TNonblockingServerSocket socket;
        try {
            socket = new TNonblockingServerSocket(new InetSocketAddress(loopback, port));
        } catch (TTransportException taken) {
            LOG.error("Cannot serve DRPC on port {}, which is in use or reserved: choose another with -c drpc.port=PORT.", port);
            return false;
        }
        LocalDRPC drpc = new LocalDRPC();
        // The spouts now read from this server, and never from one that drpc.servers names.
        new DRPCClient.LocalOverride(drpc);
        String names = String.join(", ", functions);
        DistributedRPC.Iface known = (function, args) -> {
            if (!functions.contains(function)) {
                throw new DRPCExecutionException("there is no such function; the topology has " + names);
            }
            return drpc.execute(function, args);
        };
        THsHaServer.Args settings = new THsHaServer.Args(socket)
            .processor(new DistributedRPC.Processor<>(known))
            .executorService(Executors.newCachedThreadPool());
        settings.maxReadBufferBytes = ObjectReader.getInt(conf.get("drpc.max_buffer_size"));
        new Thread(new THsHaServer(settings)::serve).start();
        LOG.info("Serving {} over DRPC at {}:{}.", names, loopback.getHostAddress(), socket.getPort());
        return true;
    }

    private static Set<String> functionsOf(StormTopology topology) {
        Set<String> functions = new TreeSet<>();
        for (SpoutSpec spout : topology.get_spouts().values()) {
            ComponentObject code = spout.get_spout_object();
            if (code.is_set_java_object() && code.get_java_object().get_full_class_name().equals(DRPCSpout.class.getName())) {
                functions.add(code.get_java_object().get_args_list().get(0).get_string_arg());
            }
        }
        return functions;
    }
}
