"""What the tests of a mount's view of the cold tier share."""

from support import at_once

BY_NAME_S = 2


def mount_all(nodes, tree, **settings):
    nodes[0].cold.put(tree)
    at_once(lambda node: node.mount(backup_interval=0, **settings), nodes)
    for node in nodes:
        node.wait_scanned()
    return nodes


def save(path, data):
    path.with_suffix(".tmp").write_bytes(data)
    path.with_suffix(".tmp").rename(path)
