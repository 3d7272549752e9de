"""One step of training, for CUDA and the CPU, in one process or several."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from empathflow.data_contracts.settings.training import TrainSettings
from empathflow.model.data.dataset import BatchStream, ShardedSplit
from empathflow.model.data.graph_batches import Batch
from empathflow.model.networks.network import DEFAULT_STAGE, Network, Prediction, TrainingContext, TrainingStage
from empathflow.model.runtime.device import choose_precision
from empathflow.model.runtime.distributed import DistributedContext
from empathflow.model.training.cuda_graphs import CudaGraphRunner
from empathflow.model.training.optimizer import Optimizer


class TrainingStep:
    """Runs one update, which depends only on the seed, the step number, the weights and the optimizer's state."""

    def __init__(
        self,
        network: Network,
        settings: TrainSettings,
        samples: ShardedSplit,
        situations: ShardedSplit,
        distributed_context: DistributedContext,
        stage: TrainingStage = DEFAULT_STAGE,
    ) -> None:
        self.network = network
        self.settings = settings
        self.distributed_context = distributed_context
        device = network.embeddings.vectors.device
        precision = choose_precision(settings.precision, device)
        self.device = device
        self.precision = precision
        self.autocast = torch.autocast(device.type, precision, precision != torch.float32, cache_enabled=False)
        for name, parameter in network.named_parameters():
            parameter.requires_grad_(stage.is_trainable(name))
            parameter.grad = None
        self.optimizer = Optimizer(network, settings, precision)
        self.sample_stream = BatchStream(samples, settings.batch_size, settings.seed)
        situation_count = network.get_situation_count(settings, stage) if len(situations) else 0
        self.situation_stream = BatchStream(situations, situation_count, settings.seed) if situation_count else None
        self._tokens_per_sample = samples.target_count / len(samples)
        self._training_context = TrainingContext(settings.label_smoothing, torch.zeros((), device=device), stage.name)
        self._loss = torch.zeros((), device=device)
        self._cuda_graph_runner = CudaGraphRunner(device)
        self._recurrent_layers = [module for module in network.modules() if isinstance(module, nn.RNNBase)]

    def step(self, step: int, learning_rate: float) -> Tensor:
        """Run one update after `step` completed ones, and return its loss on the samples."""
        settings = self.settings
        seed_sequence = np.random.SeedSequence([settings.seed, step, self.distributed_context.rank])
        torch.manual_seed(int(seed_sequence.generate_state(1)[0]))
        self.optimizer.learning_rate.fill_(learning_rate)
        self._training_context.step.fill_(step)
        self._loss.zero_()
        # Until the samples repeat there is nothing to overfit, and regularization only slows learning.
        regularized_steps = step - settings.plain_epochs * self.sample_stream.batches_per_epoch
        if self.network.training != (regularized_steps >= 0):
            self.network.train(regularized_steps >= 0)
        for layer in self._recurrent_layers:  # cuDNN has no RNN backward pass in eval mode; these have no dropout
            layer.train()
        self._accumulate_gradients(self.sample_stream, step)
        if self.situation_stream and regularized_steps >= 0:
            self._accumulate_gradients(self.situation_stream, regularized_steps)
        self.distributed_context.all_reduce_sum([self._loss, *self.optimizer.gradients])
        self._cuda_graph_runner.run("update", self.optimizer.step)
        return self._loss

    def _accumulate_gradients(self, stream: BatchStream, index: int) -> None:
        graphs, rows = stream.locate_batch(*divmod(index, stream.batches_per_epoch))
        rank_rows = rows[self.distributed_context.rank_slice]
        weight = 1 / (len(rows) if stream is self.sample_stream else self.settings.batch_size)
        if not len(rank_rows):  # every rank must join the all-reduce, so this one uses a row with weight 0
            rank_rows = rows[:1]
            weight = 0.0
        forward_backward = partial(self._run_forward_backward, stream is self.sample_stream, weight)
        micro_batches = graphs.split_into_micro_batches(rank_rows) if self.device.type == "cpu" else [rank_rows]
        for micro_batch in micro_batches:
            graph_name = (*forward_backward.args, self.network.training)
            self._cuda_graph_runner.run(graph_name, forward_backward, graphs[micro_batch])

    def _run_forward_backward(self, has_responses: bool, weight: float, *tensors: Tensor) -> None:
        """Accumulate the gradient of one micro-batch's loss, scaled by `weight`."""
        batch = Batch(*tensors)
        with self.autocast:
            prediction = (
                self.network(batch, self._training_context)
                if has_responses
                else Prediction(self.network.classify(batch), None)
            )
        loss = self.network.compute_loss(prediction, batch, self.settings, self._tokens_per_sample)
        (weight * loss).backward()
        if has_responses:
            self._loss += weight * loss.detach()
