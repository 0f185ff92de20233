"""All that heatsoak uses of Snakemake and of its Slurm plugin, and that is not public.

Check this file against their source before a pinned version is raised.
"""

import inspect
import logging
import os
import shlex
import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from snakemake.common import NOTHING_TO_BE_DONE_MSG
from snakemake.logging import logger
from snakemake.scheduling import job_scheduler
from snakemake.settings.enums import Quietness
from snakemake_executor_plugin_slurm.submit_string import get_submit_command
from snakemake_executor_plugin_slurm.utils import get_job_wildcards, set_gres_string
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry
from snakemake_interface_logger_plugins.common import LogEvent


@dataclass(frozen=True)
class Targets:
    """The rules and files on the command line."""

    wanted: frozenset[str]
    forced: frozenset[str]
    """Those of --forcerun, and with --force the wanted ones."""
    force_all: bool


class Snakemake:
    """Make it while heatsoak's Snakefile is being read."""

    def __init__(self, workflow: Any) -> None:
        self._workflow, self._module = workflow, workflow.modifier
        self._snakefiles = workflow.included_stack[-1].get_basedir().get_path_or_uri(True)

    # What is known while the Snakefile is read.

    @property
    def module_config(self) -> Mapping[str, Any] | None:
        """The `config:` of the `module` statement, if there is one."""
        return dict(self._module.globals["config"]) if self._module.skip_configfile else None

    @property
    def is_module(self) -> bool:
        return not self._module.is_main_snakefile()

    @property
    def config_files(self) -> list[Path]:
        return [Path(os.path.relpath(x)) for x in self._workflow.config_settings.configfiles]

    @property
    def config_words(self) -> list[str]:
        """The KEY=VALUE words of --config, as they were typed."""
        return list(self._workflow.config_settings.config_args or [])

    def keep_config_from_jobs(self) -> None:
        self._workflow.config_settings.configfiles = []
        self._workflow.config_settings.config_args = []

    def moves(self, path: Path) -> bool:
        """Whether a module's `prefix` or `replace_prefix` applies to the path."""
        return bool(self._module.path_modifier.replace_prefix(str(path), "output") != str(path))

    def has_resource(self, name: str) -> bool:
        return name in self._workflow.global_resources

    def full_name(self, rule: str) -> str:
        """One of heatsoak's rules, as `use rule ... as` has renamed it."""
        return str(self._module.modify_rulename(rule))

    def has_rule(self, full_name: str) -> bool:
        return bool(self._workflow.is_rule(full_name))

    def allow_replacing(self, rule: str) -> None:
        """Let a later rule take this name."""
        name, add = self.full_name(rule), self._workflow.add_rule
        self._workflow.add_rule = lambda new, allow_overwrite=False: add(
            new, allow_overwrite or new.name == name
        )

    def usual_output(self) -> "logging.StreamHandler[Any] | None":
        """The handler that writes to the terminal, unless options ask for more or less of it."""
        settings = self._workflow.output_settings
        silent = Quietness.ALL in (settings.quiet or ())
        if settings.verbose or settings.dryrun or settings.debug_dag or silent:
            return None
        usual = next((x for x in logger.handlers if x.name == "DefaultStreamHandler"), None)
        return usual if isinstance(usual, logging.StreamHandler) else None

    def replace_output(self, old: logging.Handler, new: logging.Handler) -> None:
        logger.removeHandler(old)
        logger.addHandler(new)

    def is_asked_for(self, record: logging.LogRecord) -> bool:
        """Whether it is what --touch or --printshellcmds prints, or says that nothing is to do."""
        if getattr(record, "event", None) == LogEvent.SHELLCMD:
            return bool(self._workflow.output_settings.printshellcmds)
        return bool(self._workflow.touch or record.msg == NOTHING_TO_BE_DONE_MSG)

    def replace_executor(self, old: str, new: str) -> None:
        execute = self._workflow.execute

        def execute_with_new(**options: Any) -> Any:
            if options["executor_plugin"].name == old:
                plugin = ExecutorPluginRegistry().get_plugin(new)
                options |= {"executor_plugin": plugin, "executor_settings": None}
            return execute(**options)

        self._workflow.execute = execute_with_new

    def add_hooks(self, **hooks: Callable[[], None]) -> None:
        """Run each before the Snakefile's own `onstart`, `onsuccess` or `onerror`.

        The directives will not do: a module's are ignored, and a later one replaces an earlier.
        """

        def install() -> None:
            for name, hook in hooks.items():
                self._before(f"_{name}", hook)

        self.before_graph(install)

    def before_graph(self, hook: Callable[[], None]) -> None:
        """Call it once all rules are read and the targets are known."""
        self._before("_prepare_dag", hook)

    def before_report(self, hook: Callable[[], None]) -> None:
        """Call it under --report, ahead of those of `before_graph`."""
        self._before("create_report", hook)

    def _before(self, method: str, hook: Callable[[], None]) -> None:
        original = getattr(self._workflow, method)

        def both(*arguments: Any, **options: Any) -> Any:
            hook()
            return original(*arguments, **options)

        setattr(self._workflow, method, both)

    # What is known from `before_graph` on.

    @property
    def targets(self) -> Targets:
        """As they were typed, whatever this module or another has made of them since."""
        flags = vars(self._workflow).setdefault("typed_flags", self._workflow.dag_settings)
        forced = {*flags.forcerun, *(flags.targets if flags.forcetargets else ())}
        return Targets(frozenset(flags.targets), frozenset(forced), flags.forceall)

    def rename_targets(self, names: Mapping[str, str]) -> None:
        flags = self._workflow.dag_settings
        renamed = {
            key: {names.get(each, each) for each in getattr(flags, key)}
            for key in ("targets", "forcerun", "until", "omit_from")
        }
        self._workflow.dag_settings = replace(flags, **renamed)

    def add_target(self, rule: str) -> None:
        flags = self._workflow.dag_settings
        targets = {*(flags.targets or [self._workflow.default_target]), self.full_name(rule)}
        self._workflow.dag_settings = replace(flags, targets=targets)

    def rank_last(self, rule: str) -> None:
        """If another rule can make the same file, it is taken instead."""
        for other in self._workflow.rules:
            self._workflow._ruleorder.add(other.name, self.full_name(rule))

    def can_make(self, paths: Iterable[str]) -> list[str]:
        """Those that are the output of some rule."""
        return [path for path in paths if self._workflow.dag.output_index.match_producers(path)]

    @property
    def executor(self) -> str | None:
        """None unless jobs are to be run, which they are not under --dag, -n or --touch."""
        workflow = self._workflow
        real = workflow.executor_plugin and not (workflow.dryrun or workflow.touch)
        return str(workflow.executor_plugin.name) if real else None

    @property
    def touching(self) -> bool:
        return bool(self._workflow.touch)

    @property
    def runs_hooks(self) -> bool:
        return not self._workflow.execution_settings.no_hooks

    # What is possible while the graph is built.

    def force(self, *outputs: Path) -> None:
        """Snakemake would not make a missing file whose products look current."""
        self._workflow.dag.forcefiles.update(map(str, outputs))
        self._workflow.iocache.deactivate()  # it has listed folders that have changed since

    def ignore_changed_inputs(self) -> None:
        """A job leaves the graph once it is done. That is no reason to run its successors."""
        persistence = self._workflow.persistence
        changed = persistence.input_changed

        def changed_unless_own(job: Any, file: Any = None) -> Any:
            own = job.rule.basedir.get_path_or_uri(True).startswith(self._snakefiles)
            return [] if own else changed(job, file)

        persistence.input_changed = changed_unless_own

    @staticmethod
    def is_locked(output: Path) -> bool:
        """Whether another Snakemake is making this file, or was killed while it did."""
        locks = Path(".snakemake/locks").glob("*")
        return any(str(output) in path.read_text().splitlines() for path in locks)


def cancel_scheduler_timers() -> None:
    """Each pass of the scheduler sets one for the next second, and Python's exit waits for it."""
    for thread in threading.enumerate():
        if (
            isinstance(thread, threading.Timer)
            and inspect.getmodule(thread.function) is job_scheduler
        ):
            thread.cancel()


def job_wildcards(job: Any) -> str:
    """As the Slurm plugin puts them in a job's name."""
    return str(get_job_wildcards(job))


def sbatch_command(job: Any, title: str, log: Path) -> list[str]:
    """It gives the rule's resources the meaning that the Slurm plugin documents."""
    account, partition = map(job.resources.get, ("slurm_account", "slurm_partition"))
    parameters = {
        "run_uuid": title,
        "comment_str": f"rule_{job.name}",
        "slurm_logfile": log,
        "account": shlex.quote(f"--account={account}") if account else "",
        "partition": shlex.quote(f"--partition={partition}") if partition else "",
        "workdir": Path.cwd(),
    }
    return shlex.split(get_submit_command(job, parameters) + set_gres_string(job))
