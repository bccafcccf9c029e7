"""From a topology to a running one: the jar, the local cluster and Nimbus."""
