"""`--checkpoint.mirror`: uploading a run in the background. Training never waits for the store."""

import threading
from typing import Self

from trainloom.engine.config import settings
from trainloom.engine.config.schema import Config
from trainloom.engine.reporter import Reporter
from trainloom.engine.runs import mirror_restore, mirror_snapshot
from trainloom.engine.runs.mirror_store import Listing, MirrorStore, MirrorTaken, Snapshot
from trainloom.engine.runs.run import Run
from trainloom.errors import TrainloomError
from trainloom.storage import files, remote

RETRY_SECONDS = 30.0


class Mirror:
    """Without a URL it does nothing, as on every rank but 0."""

    def __init__(self, config: Config, run: Run, reporter: Reporter) -> None:
        self.run, self.reporter = run, reporter
        self._store = MirrorStore(url) if (url := config.checkpoint.mirror) else None
        self._config_class = type(config)
        self._changed = threading.Condition()  # guards the next five
        self._newest: Run | None = None  # staged, and not yet in the mirror
        self._uploading: Run | None = None
        self._attempt_due = False
        self._taken = False  # by another run
        self._closed = False
        self._warned: str | None = None  # the kind of trouble that goes on

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            for staged in filter(None, (self._newest, self._uploading)):
                files.delete(staged.folder)

    def restore(self, resolve: mirror_restore.Resolve) -> None:
        if not self._store:
            return
        try:
            mirror_restore.restore(
                self._store, self.run, self._config_class, resolve, self.reporter
            )
        except remote.Unreachable as error:
            self._warn_once(
                "failing",
                f"{error} Training goes on with what is in {self.run.folder}. A mirror that "
                "turns out to be further on is kept.",
            )

    def start(self) -> None:
        """Begin with what an earlier command saved but did not upload."""
        if self._store:
            # A daemon, since a request may hang for longer than the run waits for it.
            threading.Thread(target=self._upload_until_closed, daemon=True).start()
            self.offer()

    def offer(self) -> None:
        """Queue the run's newest checkpoint, in place of one that is still waiting."""
        if not self._store or self._taken:
            return
        staged = Run(files.temporary(self.run.folder / "mirror"))
        try:
            if not mirror_snapshot.saved_step(self.run):
                return
            mirror_snapshot.stage(self.run, staged)
        except (OSError, TrainloomError) as error:
            files.delete(staged.folder)
            self.reporter.warn(f"The newest checkpoint is not mirrored. {error}")
            return
        with self._changed:
            skipped = self._newest if self._newest is not self._uploading else None
            self._newest, self._attempt_due = staged, True
            self._changed.notify_all()
        if skipped:
            files.delete(skipped.folder)

    def finish(self, seconds: float) -> None:
        """Wait until the newest upload is done or has failed once more, but at most `seconds`."""
        if not self._store:
            return

        def is_settled() -> bool:
            return not self._newest or not (self._attempt_due or self._uploading)

        with self._changed:
            if self._newest:
                self.reporter.note(f"Waiting up to {seconds:g} s for {self._store.url}.")
            self._attempt_due = True
            self._changed.notify_all()
            in_time = self._changed.wait_for(is_settled, seconds)
            if self._newest or self._taken:
                cure = "with another --checkpoint.mirror" if self._taken else "to upload it"
                self.reporter.warn(
                    f"Step {mirror_snapshot.saved_step(self.run):,} is only in {self.run.folder}, "
                    f"and not in {self._store.url}. Run the same command {cure}"
                    f"{'' if in_time else ', with more --checkpoint.mirror-wait-seconds'}."
                )

    def _upload_until_closed(self) -> None:
        while staged := self._next_upload():
            uploaded = self._try_upload(staged)
            with self._changed:
                if uploaded and staged is self._newest:
                    self._newest = None
                if staged is not self._newest:
                    files.delete(staged.folder)
                self._uploading = None
                self._changed.notify_all()

    def _next_upload(self) -> Run | None:
        with self._changed:
            while not self._closed:
                self._changed.wait_for(lambda: self._attempt_due or self._closed, RETRY_SECONDS)
                self._attempt_due = False
                self._changed.notify_all()
                if self._newest and not (self._taken or self._closed):
                    self._uploading = self._newest
                    return self._newest
        return None

    def _try_upload(self, staged: Run) -> bool:
        try:
            self._upload(staged)
        except MirrorTaken as error:
            self._warn_once("taken", f"{error} Training goes on without a mirror.")
            self._taken = True
        except Exception as error:  # nothing about the mirror may end the run
            cause = error if isinstance(error, TrainloomError) else f"{error!r}."
            self._warn_once(
                "failing", f"The mirror is behind. Training goes on, and it is tried again. {cause}"
            )
        else:
            return True
        return False

    def _upload(self, staged: Run) -> None:
        assert self._store
        store, snapshot = self._store, mirror_snapshot.describe(staged)
        snapshots, listing = self._read_own(snapshot)
        whole = [other for other in snapshots if not store.missing(other, listing)]
        if whole and whole[0].step > snapshot.step:
            self._warn_once(
                "ahead",
                f"{store.url} is at step {whole[0].step:,}, and is kept until this run passes "
                "it. To go on from there instead, stop the run and give the same command again.",
            )
            return
        if not whole or whole[0].progress < snapshot.progress:
            store.send(snapshot, staged.folder, listing, lambda: self._closed)
            if self._closed:
                return
            store.commit(snapshot, *self._read_own(snapshot))  # another run may have come since
        if self._warned:
            self._warned = None
            self.reporter.note(f"The mirror has caught up, at step {snapshot.step:,}.")

    def _read_own(self, ours: Snapshot) -> tuple[list[Snapshot], Listing]:
        assert self._store
        config = settings.from_stored(self._config_class, ours.settings, self.run.record)
        snapshots, listing = self._store.read()
        for snapshot in snapshots:
            mirror_snapshot.require_same_run(snapshot, config, ours.inputs, self._store.url)
        return snapshots, listing

    def _warn_once(self, trouble: str, text: str) -> None:
        if trouble != self._warned and not self._closed:
            self._warned = trouble
            self.reporter.warn(text)
