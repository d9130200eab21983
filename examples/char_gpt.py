"""Train a small GPT on the characters of a text file, and print what it learns to write.

launch --nproc 2 examples/char_gpt.py book.txt     on two ranks
python examples/char_gpt.py                        in one process, on Python's manual
"""

import argparse
import sys
from pathlib import Path

import oarlock as ol
import oarlock.distributed as dist
from corpus import Corpus, read_text
from gpt import GPT
from options import count, rate


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", nargs="?", type=Path, help="any text file (default: Python's manual)")
    parser.add_argument("--encoding", help="the file's, if it is not UTF-8, -16 or -32")
    parser.add_argument("--prompt", help="how each sample starts (default: as the text does)")
    parser.add_argument("--steps", type=count, default=1000, help="(default: %(default)s)")
    parser.add_argument("--sample-every", type=count, default=250, help="in steps (default: %(default)s)")
    parser.add_argument("--batch-size", type=count, default=32, help="rows over all ranks (default: %(default)s)")
    parser.add_argument("--context", type=count, default=64, help="characters in a row (default: %(default)s)")
    parser.add_argument("--layers", type=count, default=4, help="(default: %(default)s)")
    parser.add_argument("--heads", type=count, default=4, help="each is 32 wide (default: %(default)s)")
    parser.add_argument("--learning-rate", type=rate, default=3e-3, help="at its peak (default: %(default)s)")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    sys.stdout.reconfigure(errors="backslashreplace")  # The console may lack some of the text's characters.
    text = read_text(args.text, args.encoding)
    alphabet = sorted(set(text))
    token_of = {character: token for token, character in enumerate(alphabet)}
    corpus = Corpus([token_of[character] for character in text], args.context, args.batch_size)
    if unknown := sorted(set(args.prompt or "") - set(alphabet)):
        sys.exit(f"--prompt has characters that the text lacks: {''.join(unknown)!r}. Leave them out.")
    prompt = [token_of[character] for character in args.prompt or text[0]]

    dist.init_parallel_env()
    ol.seed(0)
    gpt = GPT(len(alphabet), args.context, 32 * args.heads, args.heads, args.layers)
    model = ol.DataParallel(gpt)
    decay = ol.optimizer.lr.CosineAnnealingDecay(args.learning_rate, T_max=args.steps)
    schedule = ol.optimizer.lr.LinearWarmup(decay, 1 + args.steps // 20, start_lr=0, end_lr=args.learning_rate)
    optimizer = ol.optimizer.AdamW(schedule, parameters=model.parameters(), grad_clip=ol.nn.ClipGradByGlobalNorm(1))
    if dist.get_rank() == 0:
        weights = sum(parameter.size for parameter in model.parameters())
        print(f"{len(text):,} characters of {len(alphabet)} kinds, {weights:,} weights")

    for step in range(1, args.steps + 1):
        corpus.training_loss(model).backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        if step % args.sample_every == 0 or step == args.steps:
            loss = corpus.held_out_loss(model)
            if dist.get_rank() == 0:
                print(f"\n--- step {step}/{args.steps}  held-out loss {loss:.4f}")
                print("".join(alphabet[token] for token in gpt.generate(prompt, 200)))


if __name__ == "__main__":
    main()
