package pyshell.local;

import com.codahale.metrics.Gauge;
import com.codahale.metrics.MetricRegistry;
import java.io.File;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.util.Collections;
import java.util.Map;
import org.apache.storm.LocalCluster;
import org.apache.storm.ProcessSimulator;
import org.apache.storm.generated.StormTopology;
import org.apache.storm.generated.SubmitOptions;
import org.apache.storm.metrics2.StormMetricRegistry;
import org.apache.storm.shade.net.minidev.json.JSONValue;
import org.apache.storm.shade.org.apache.zookeeper.server.NIOServerCnxnFactory;
import org.apache.storm.shade.org.apache.zookeeper.server.ZooKeeperServer;
import org.apache.storm.utils.Utils;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Runs one topology on a LocalCluster until stdin closes, as it also does when `pyshell run` is killed.
 * Arguments: the run's folder, the topology's name, the number of workers, and the seconds of grace.
 */
public final class LocalRun {
    private static final Logger LOG = LoggerFactory.getLogger(LocalRun.class);

    public static void main(String[] args) throws Exception {
        Thread starter = new Thread(() -> {
            try {
                start(new File(args[0]), args[1], Integer.parseInt(args[2]));
                reportBacklog();
            } catch (Throwable error) {
                LOG.error("Storm cannot run the topology", error);
                Runtime.getRuntime().halt(1);
            }
        });
        starter.start();
        try {
            System.in.read();
            Shutdown.within(Integer.parseInt(args[3]));
        } finally {
            // LocalCluster.close() would take seconds, and delete what the components wrote.
            Runtime.getRuntime().halt(0);
        }
    }

    @SuppressWarnings("resource")
    private static void start(File folder, String name, int workers) throws Exception {
        byte[] json = Files.readAllBytes(new File(folder, "conf.json").toPath());
        Map<String, Object> conf = Utils.parseJson(new String(json, StandardCharsets.UTF_8));
        byte[] structure = Files.readAllBytes(new File(folder, "topology.thrift").toPath());
        StormTopology topology = Utils.thriftDeserialize(StormTopology.class, structure);
        if (!FunctionServer.start(topology, Utils.merge(Utils.readDefaultConfig(), conf))) {
            Runtime.getRuntime().halt(1);
        }
        conf.remove("drpc.port"); // Storm refuses 0, which asks us for any free port.

        // LocalCluster's own ZooKeeper would listen on every interface.
        InetAddress loopback = InetAddress.getLoopbackAddress();
        NIOServerCnxnFactory zookeeper = new NIOServerCnxnFactory();
        zookeeper.configure(new InetSocketAddress(loopback, 0), 0);
        File data = new File(folder, "zookeeper");
        zookeeper.startup(new ZooKeeperServer(data, data, 2000));

        LocalCluster cluster = new LocalCluster.Builder()
            .withSupervisors(1)
            .withPortsPerSupervisor(workers)
            .withDaemonConf("storm.zookeeper.servers", Collections.singletonList(loopback.getHostAddress()))
            .withDaemonConf("storm.zookeeper.port", zookeeper.getLocalPort())
            .withDaemonConf("storm.local.hostname", "localhost")
            .withDaemonConf("storm.metricstore.class", "org.apache.storm.metricstore.NoOpMetricStore")
            .withDaemonConf("storm.daemon.metrics.reporter.plugins", Collections.emptyList())
            .build();
        byte[] options = Files.readAllBytes(new File(folder, "options.thrift").toPath());
        cluster.getNimbus().submitTopologyWithOpts(
            name, null, JSONValue.toJSONString(conf), topology, Utils.thriftDeserialize(SubmitOptions.class, options));
    }

    /** Python cannot see the tuples that wait in Storm's queues, nor tell a quiet JVM from a paused one. */
    private static void reportBacklog() throws InterruptedException, ReflectiveOperationException {
        while (true) {
            Thread.sleep(100);
            if (ProcessSimulator.getAllProcessHandles().isEmpty()) {
                continue;
            }
            long waiting = 0;
            for (Object worker : ProcessSimulator.getAllProcessHandles()) {
                // Storm publishes only its first worker's registry.
                MetricRegistry metrics = ((StormMetricRegistry) Shutdown.field(worker, "metricRegistry")).getRegistry();
                for (Gauge<?> queue : metrics.getGauges((name, metric) -> name.endsWith("-population")).values()) {
                    waiting += ((Number) queue.getValue()).longValue();
                }
            }
            LOG.info("{}", waiting);
        }
    }
}
