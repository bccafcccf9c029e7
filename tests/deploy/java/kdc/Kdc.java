package kdc;

import java.io.File;
import org.apache.kerby.kerberos.kerb.server.SimpleKdcServer;

/** A Kerberos server for EXAMPLE.COM. Arguments: a folder for the keytabs, and a port. */
public class Kdc {
    public static void main(String[] args) throws Exception {
        SimpleKdcServer server = new SimpleKdcServer();
        server.setWorkDir(new File(args[0]));
        server.setKdcHost("localhost");
        server.setAllowUdp(false);
        server.setKdcTcpPort(Integer.parseInt(args[1]));
        server.init();
        server.start();
        server.createAndExportPrincipals(new File(args[0], "storm.keytab"), "storm/localhost@EXAMPLE.COM");
        server.createAndExportPrincipals(new File(args[0], "user.keytab"), "user@EXAMPLE.COM");
        new File(args[0], "ready").createNewFile();
        Thread.sleep(Long.MAX_VALUE);
    }
}
