"""Everything Java on the user's machine: a runtime, jars from Maven Central, and a compiler."""

from pyshell.jvm.artifacts import STORM_VERSION, fetch, storm_client_jars, storm_jars
from pyshell.jvm.compiler import compile_java, host_files
from pyshell.jvm.runtime import classpath, java

__all__ = [
    "STORM_VERSION",
    "classpath",
    "compile_java",
    "fetch",
    "host_files",
    "java",
    "storm_client_jars",
    "storm_jars",
]
