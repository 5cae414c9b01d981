from multiprocessing import Pipe

from entityspec.env import processes


def test_more_connections_than_windows_can_wait_for_at_once(monkeypatch):
    def wait_as_on_windows(connections, seconds):
        assert len(connections) <= 63
        return wait(connections, seconds)

    wait = processes.wait
    monkeypatch.setattr(processes, "wait", wait_as_on_windows)
    monkeypatch.setattr(processes, "_MOST_TO_WAIT_FOR", 60)
    ours, theirs = zip(*(Pipe() for _ in range(130)), strict=True)
    assert processes.ready(ours) == []
    for number in (0, 70, 129):
        theirs[number].send_bytes(b"done")
    assert processes.ready(ours) == [ours[0], ours[70], ours[129]]
