"""The experiments of Zheng et al. on a set of labelled images, printed as Markdown tables.

    python scripts/paper_experiments.py IMAGES --table labels.csv
    python scripts/paper_experiments.py BreaKHis_v1 --folds dsfold1.txt --only compared

docs/papers.md gives the protocol, and the readings taken where the paper is silent.
"""

import argparse
import sys
import time
from pathlib import Path

from experiments import codes, compared, proposals
from experiments.images import read_breakhis, read_labelled
from experiments.study import Study
from experiments.words import CELL_PX, count_words

from wsidask import WsidaskError

EXPERIMENTS = {"codes": codes.run, "proposals": proposals.run, "compared": compared.run}


def sizes(text):
    sides = [int(side) for side in text.split(",")]
    if any(side < CELL_PX or side % CELL_PX for side in sides):
        raise argparse.ArgumentTypeError(f"each size must be a multiple of {CELL_PX} px")
    return sides


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path, help="a folder of images, searched with its subfolders")
    labels = parser.add_mutually_exclusive_group(required=True)
    labels.add_argument("--table", type=Path, help="each image's label or diagnosis, and patient if known")
    labels.add_argument("--folds", type=Path, help="a BreakHis fold file, such as dsfold1.txt")
    parser.add_argument("--only", choices=EXPERIMENTS, action="append", help="run just this experiment")
    parser.add_argument("--sizes", type=sizes, default="128,256,512,896", help="query sides in pixels")
    parser.add_argument("--crops", type=int, choices=range(1, 9), default=3, help="crops of each image")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the SIFT words for the next run")
    arguments = parser.parse_args()

    if arguments.folds:
        sets = read_breakhis(arguments.images, arguments.folds)
    else:
        sets = [read_labelled(arguments.images, arguments.table)]
    for images in sets:
        study = Study(images, count_words(images, arguments.cache), arguments.sizes, arguments.crops)
        print(f"# {images}\n")
        for name in arguments.only or EXPERIMENTS:
            EXPERIMENTS[name](study)
            print(f"{images.name}: {name} done, {time.process_time():.0f} CPU-seconds in", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except WsidaskError as error:
        sys.exit(f"error: {error}")
