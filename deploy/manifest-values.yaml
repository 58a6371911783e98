# The values of a release's install.yaml, in which the user replaces the words in capitals.
apiServer: {host: __API_SERVER__}
ovn:
  central:
    nodes: [{name: __OVN_NODE__, address: __OVN_ADDRESS__}]
