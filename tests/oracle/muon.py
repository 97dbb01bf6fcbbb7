"""PyTorch's Muon takes only matrices, so a script pairs it with AdamW for the rest."""

import torch


class MuonWithAdamW(torch.optim.Optimizer):
    def __init__(self, model):
        ends = {id(model.get_input_embeddings().weight), id(model.get_output_embeddings().weight)}
        trained = [p for p in model.parameters() if p.requires_grad]
        groups = [[p for p in trained if id(p) in ends], [p for p in trained if p.dim() != 2]]
        self.parts = [torch.optim.Muon([p for p in trained if p.dim() == 2 and id(p) not in ends])]
        self.parts += [torch.optim.AdamW(group) for group in groups if group]
        super().__init__(trained, {"lr": 1e-3})

    def step(self, closure=None):
        for part in self.parts:
            part.step()
