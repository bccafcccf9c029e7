<?xml version="1.0" encoding="UTF-8"?>
<!-- One JSON line for each record, which `pyshell run` reads. -->
<Configuration shutdownHook="disable">
  <Appenders>
    <Console name="records" target="SYSTEM_OUT">
      <PatternLayout charset="UTF-8" alwaysWriteExceptions="false"
        pattern='{"logger":"%enc{%c}{JSON}","level":"%p","text":"%enc{%m%n%ex}{JSON}"}%n'/>
    </Console>
  </Appenders>
  <Loggers>
    <Logger name="org.apache.storm" level="${sys:pyshell.storm.log.level}"/>
    <Logger name="org.apache.storm.shade" level="warn"/>
    <Logger name="org.apache.storm.task.ShellBolt" level="${sys:pyshell.shell.log.level}"/>
    <Logger name="org.apache.storm.spout.ShellSpout" level="${sys:pyshell.shell.log.level}"/>
    <Logger name="pyshell.hosts" level="${sys:pyshell.storm.log.level}"/>
    <Root level="info">
      <AppenderRef ref="records"/>
    </Root>
  </Loggers>
</Configuration>
