"""An experiment that chooses each seed's model among candidates, on validation data, and scores baselines beside it."""

import logging
from typing import Any

from pipeline.common.errors import DivergenceError, InputError
from specformer.experiments.initial_run import open_initial_run
from specformer.experiments.node import NodeExperiment
from specformer.results.metrics import MINIMISED_METRICS, format_score
from specformer.results.seed_directory import SeedDirectory
from specformer.settings.schema import Config
from specformer.spectral.eigenvectors import Eigenvectors
from specformer.tasks.baselines import create_mlp_config, score_label_propagation
from specformer.tasks.label_shift import has_label_shift
from specformer.training.loop import finish_seed, fit_task

log = logging.getLogger(__name__)

# A larger graph gets a proportionally larger budget.
_BUDGET_NODE_COUNT = 25_000
# A candidate that would get a smaller part of its epochs is skipped.
_MIN_EPOCH_FRACTION = 0.25


class SearchExperiment(NodeExperiment):
    """Each seed has its own search, because one seed's validation nodes are another's test nodes."""

    def train_seed(self, seed: int, directory: SeedDirectory) -> dict[str, Any]:
        results = self._fit_candidates(seed, directory)
        sign = -1 if self.metric in MINIMISED_METRICS else 1
        name = max(results, key=lambda name: sign * results[name]["valid"])
        config = self.config.create_candidate(name)
        shortened_config = config.create_variant({"train.epochs": results[name]["max_epochs"]})
        baselines = self._score_baselines(seed, shortened_config, directory)
        task, chosen_directory = self.create_task(seed, config), directory.get_candidate(name)
        task.load_weights(chosen_directory.load_best_weights())
        directory.copy_metrics(chosen_directory)
        candidates = {name: {key: result[key] for key in ("valid", "epochs")} for name, result in results.items()}
        details: dict[str, Any] = {"candidate": name, "candidates": candidates, "baselines": baselines}
        # A higher limit repeats the search, because it can change the choice.
        details["epoch_limit"] = self.config.train.epochs
        if not config.uses_spectrum:
            baselines["without_spectrum"] = {"valid": results[name]["valid"], "test": task.evaluate("test").metric}
        result = finish_seed(task, results[name] | details | self.describe_seed(seed), directory)
        directory.remove_candidates()
        return result

    def _list_configs(self) -> list[Config]:
        assert self.config.search is not None
        return list(map(self.config.create_candidate, self.config.search.candidates))

    def _list_candidate_names(self, seed: int) -> list[str]:
        """Return the candidates of `seed`: the one whose weights `train.init` holds, or all that can be of use."""
        assert self.config.search is not None
        names = list(self.config.search.candidates)
        if not self.config.train.init:
            split, classes = self.get_split(seed), self.labels.values
            if self.labels.task == "classes" and has_label_shift(classes[split.train], classes[split.valid]):
                return names
            return [name for name in names if not self.config.search.candidates[name].get("model.label_shift")] or names
        chosen_name = open_initial_run(self.config.train.init, seed).result.get("candidate")
        return [chosen_name] if chosen_name in names else names[:1]

    def _fit_candidates(self, seed: int, directory: SeedDirectory) -> dict[str, dict[str, Any]]:
        """Return the results of those candidates that fit the budget and the memory.

        The first has a budget of its own. A budget counts estimated seconds, so the choice does not depend on the
        machine's speed or on interruptions.
        """
        search = self.config.search
        assert search is not None
        configs: dict[str, Config] = {}
        for name in self._list_candidate_names(seed):
            # Overrides can make two candidates equal.
            if (config := self.config.create_candidate(name)) not in configs.values():
                configs[name] = config
        costs = {name: self.estimate_epoch_seconds(config) * config.train.epochs for name, config in configs.items()}
        budget = search.budget * max(1, self.graph.n / _BUDGET_NODE_COUNT)
        results: dict[str, dict[str, Any]] = {}
        for name, config in configs.items():
            is_charged = bool(results)
            fraction = min(1, max(budget / (sum(costs.values()) if is_charged else costs[name]), _MIN_EPOCH_FRACTION))
            cost = costs.pop(name)
            if is_charged and fraction * cost > budget:
                log.info("Seed %d: %s is skipped, because it exceeds search.budget.", seed, name)
                continue
            shortened_config = config.create_variant({"train.epochs": max(1, round(fraction * config.train.epochs))})
            if result := self._fit_model(seed, name, shortened_config, directory):
                results[name] = result
                budget -= is_charged * cost * result["epochs"] / config.train.epochs
        if not results:
            raise DivergenceError(
                f"No candidate of seed {seed} could be trained. Remove the cause that is named above."
            )
        return results

    def _fit_model(
        self, seed: int, name: str, config: Config, directory: SeedDirectory, is_tested: bool = False
    ) -> dict[str, Any] | None:
        """Return the result of `config` for `seed`, or None if it exceeds the memory or diverges.

        It is trained under `name` in `directory`, unless it has been. With `is_tested`, the result has a test score.
        """
        model_directory = directory.get_candidate(name)
        if not (result := model_directory.read_result()):
            try:
                self.choose_placement(config)
            except InputError:
                log.info("Seed %d: %s is skipped, because it exceeds the memory limit.", seed, name.lstrip("_"))
                return None
            task = self.create_initial_task(seed, config)
            try:
                result = fit_task(task, config.train, seed, model_directory) | {"max_epochs": config.train.epochs}
            except DivergenceError as error:
                log.info("Seed %d: %s is skipped. %s", seed, name.lstrip("_"), error)
                return None
            if is_tested:
                result = finish_seed(task, result, model_directory)
            else:
                model_directory.finish(task.export_weights(), result)
        log.info(
            "Seed %d: %s has validation %s after %d epochs.",
            seed,
            name.lstrip("_"),
            format_score(self.metric, result["valid"]),
            result["epochs"],
        )
        return result

    def _score_baselines(self, seed: int, chosen: Config, directory: SeedDirectory) -> dict[str, dict[str, float]]:
        """Return the validation and test scores of the baselines for `seed` and its `chosen` config."""
        configs = {"mlp": create_mlp_config(chosen)}
        if chosen.uses_spectrum:
            configs["without_spectrum"] = chosen.create_variant(
                {"spectrum.k": 0, "spectrum.k_top": 0, "train.init": None}
            )
        results = {
            name: result
            for name, config in configs.items()
            if (result := self._fit_model(seed, f"_{name}", config, directory, is_tested=True))
        }
        graph = Eigenvectors.create_empty(self.graph.adjacency, self.choose_placement(chosen).device)
        results["label_propagation"] = score_label_propagation(graph, self.labels, self.get_split(seed), self.metric)
        return {name: {"valid": result["valid"], "test": result["test"]} for name, result in results.items()}
