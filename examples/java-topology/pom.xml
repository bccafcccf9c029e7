<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId>
  <artifactId>java-topology</artifactId>
  <version>1.0</version>

  <properties>
    <maven.compiler.source>8</maven.compiler.source>
    <maven.compiler.target>8</maven.compiler.target>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.storm</groupId>
      <artifactId>storm-client</artifactId>
      <version>2.8.3</version>
      <scope>provided</scope>
    </dependency>
  </dependencies>

  <build>
    <finalName>java-topology</finalName>
    <resources>
      <!-- Written by `pyshell resources`. Storm unpacks the jar's resources/ folder on each worker. -->
      <resource>
        <directory>target/multilang</directory>
        <targetPath>resources</targetPath>
      </resource>
    </resources>
  </build>
</project>
