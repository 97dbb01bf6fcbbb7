"""A bidirectional LSTM that classifies packed sequences, in a plain loop."""

import torch
from torch import nn
from torch.nn.utils import rnn


class Classifier(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(30000, 256)
        self.lstm = nn.LSTM(256, 512, num_layers=2, dropout=0.2, bidirectional=True)
        self.head = nn.Linear(512, 4)

    def forward(self, ids, lengths):
        packed = rnn.pack_padded_sequence(self.embedding(ids), lengths, enforce_sorted=False)
        _, (last, _) = self.lstm(packed)
        return self.head(last[-1])


def collate(rows):
    return rnn.pad_sequence(rows), torch.tensor([len(row) for row in rows])


texts = [torch.randint(30000, (20 + n % 300,)) for n in range(2000)]
loader = torch.utils.data.DataLoader(texts, batch_size=64, shuffle=True, collate_fn=collate)
model = Classifier().cuda()
optimizer = torch.optim.Adam(model.parameters())
for epoch in range(10):
    for ids, lengths in loader:
        loss = nn.functional.cross_entropy(model(ids.cuda(), lengths), (lengths % 4).cuda())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
    print(epoch, loss.item())
torch.save(model.state_dict(), "lstm.pt")
