"""Fine-tune a published GPT-2 on a text file, with the optimizer's state shared out among the ranks.

pip install -e ".[examples]"
launch --nproc 2 examples/finetune_gpt2.py book.txt --out tuned     distilgpt2, from the Hugging Face hub
python examples/finetune_gpt2.py --model tuned                      a folder, in one process, on Python's manual
"""

import argparse
import sys
from pathlib import Path

import oarlock as ol
import oarlock.distributed as dist
from corpus import Corpus, read_text
from options import count, new_folder, rate


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", nargs="?", type=Path, help="any text file (default: Python's manual)")
    parser.add_argument("--encoding", help="the file's, if it is not UTF-8, -16 or -32")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a folder or hub name (default: %(default)s)")
    parser.add_argument("--out", type=new_folder, help="a new or empty folder for the tuned model")
    parser.add_argument("--prompt", help="how each sample starts (default: as the text does)")
    parser.add_argument("--steps", type=count, default=20, help="(default: %(default)s)")
    parser.add_argument("--sample-every", type=count, default=10, help="in steps (default: %(default)s)")
    parser.add_argument("--batch-size", type=count, default=4, help="rows over all ranks (default: %(default)s)")
    parser.add_argument("--context", type=count, default=128, help="tokens in a row (default: %(default)s)")
    parser.add_argument("--learning-rate", type=rate, default=1e-4, help="(default: %(default)s)")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    import pretrained  # It needs the extra, which --help does not.

    sys.stdout.reconfigure(errors="backslashreplace")  # The console may lack some of the model's characters.
    text = read_text(args.text, args.encoding)
    source = pretrained.locate(args.model)
    gpt, tokenizer = pretrained.load(source)
    if args.context > gpt.n_positions:
        sys.exit(f"{args.model} sees at most {gpt.n_positions} tokens. Lower --context from {args.context}.")
    tokens = tokenizer.encode(text).ids
    corpus = Corpus(tokens, args.context, args.batch_size)
    prompt = tokenizer.encode(args.prompt or "").ids or tokens[:4]

    dist.init_parallel_env()
    ol.seed(0)
    clip = ol.nn.ClipGradByGlobalNorm(1)
    optimizer = ol.optimizer.AdamW(args.learning_rate, parameters=gpt.parameters(), grad_clip=clip)
    model, optimizer, _ = dist.sharding.group_sharded_parallel(gpt, optimizer, level="os")

    def report(step: int) -> None:
        model.eval()
        loss = corpus.held_out_loss(model)
        if dist.get_rank() == 0:
            print(f"\n--- step {step}/{args.steps}  held-out loss {loss:.4f}")
            print(tokenizer.decode(gpt.generate(prompt, 40)).rstrip(), end="\n\n")
        model.train()

    report(0)
    for step in range(1, args.steps + 1):
        loss = corpus.training_loss(model)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        dist.all_reduce(total := loss.detach())
        if dist.get_rank() == 0:
            print(f"step {step}  loss {total:.4f}")
        if step % args.sample_every == 0 or step == args.steps:
            report(step)

    if args.out and dist.get_rank() == 0:
        pretrained.save(gpt, source, args.out)


if __name__ == "__main__":
    main()
