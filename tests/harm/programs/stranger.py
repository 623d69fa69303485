"""stranger.py AGENT: as a second user, makes sure that the job in ./job and its agent are closed to it."""

import os
import socket
import sys

agent = sys.argv[1]
inodes = {
    os.readlink(f"/proc/{agent}/fd/{fd}")
    for fd in os.listdir(f"/proc/{agent}/fd")
    if int(fd) < 4
}
with open("/proc/net/unix") as table:
    rows = [line.split() for line in table]
(name,) = [row[7] for row in rows if f"socket:[{row[6]}]" in inodes and len(row) > 7]

os.setgid(54321)
os.setuid(54321)
os.listdir(".")
for path in [
    "job",
    "job/job.jsonl",
    "job/nodes",
    f"/proc/{agent}/mem",
    f"/proc/{agent}/fd",
]:
    try:
        os.open(path, os.O_RDONLY)
        sys.exit(f"{path} is open to another user")
    except PermissionError:
        pass

CLOSING = bytes([11, 0, 0, 0, 0])
with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
    line.connect("\0" + name[1:])
    try:
        line.send(CLOSING)
        assert line.recv(4) == b"", "the agent has answered another user"
    except ConnectionError:
        pass
