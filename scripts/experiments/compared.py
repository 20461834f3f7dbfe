"""Tables IV and V: the compared retrieval methods and classifiers, all on the same SIFT words."""

from collections import defaultdict

import numpy as np
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_distances
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from experiments.study import Answer, K, accuracy, fit_hasher, mean_ap, print_table
from experiments.words import CELL_PX, describe
from wsidask import CodeMatrix
from wsidask.evaluation import metrics

BITS = 48
TOPICS = 32
CLASSIFIERS = ("SVM", "KNN", "Softmax")
# scikit-learn 1.10 replaces C by its inverse, alpha.
PENALTIES = {"alpha": [1, 0.1, 0.01]} if hasattr(LogisticRegression(), "alpha") else {"C": [1, 10, 100]}


def run(study):
    sizes = [None] if study.images.whole else study.sizes[1:] or study.sizes
    columns = [_methods(study, size) for size in sizes]
    rows = [
        [
            name,
            *(f"{'-' if name in CLASSIFIERS else mean_ap(c[name])} / {accuracy(c[name])}" for c in columns),
        ]
        for name in columns[0]
    ]
    print_table(
        f"MAP@{K} / classification accuracy, {BITS} bits (tables IV and V)",
        ["method", *(size or "whole image" for size in sizes)],
        [["chance", *(_chance(study, size) for size in sizes)], *rows],
    )


def _methods(study, size):
    images, labels = study.images, study.images.labels
    counts = np.array([crop.counts.sum((0, 1)) for crop in study.crops(size)])
    lda = LatentDirichletAllocation(TOPICS, max_iter=20, random_state=0)
    topics = lda.fit(study.among(images.unlabelled_fit, size, counts)[1]).transform(counts)
    features, answers = np.sqrt(describe(counts)), defaultdict(list)

    def hashed(name, tile, hasher):
        answers[name] = study.retrieve(size, tile=tile, hasher=hasher, bits=BITS)

    def each_fold(name, method, values):
        for split in images.splits:
            (owners, stored), (askers, asked) = (study.among(part, size, values) for part in split)
            found = method(np.array(stored), owners, np.array(asked))
            answers[name] += [Answer(n, labels[n], hits) for n, hits in zip(askers, found, strict=True)]

    def cosine(stored, owners, asked):
        return labels[owners][np.argsort(cosine_distances(asked, stored), axis=1, kind="stable")[:, :K]]

    def supervised_hash(stored, owners, asked):
        model = fit_hasher("ksh", BITS, stored, owners, labels)
        database, queries = ([CodeMatrix([[c]]) for c in model.hash(rows)] for rows in (stored, asked))
        return [answer.labels for answer in study.search((owners, database), ([0] * len(asked), queries))]

    def tuned(classifier, **grid):
        def method(stored, owners, asked):
            best = GridSearchCV(classifier, grid, cv=GroupKFold(3), error_score=0)
            return best.fit(stored, labels[owners], groups=owners).predict(asked)[:, None]

        return method

    each_fold("BoF-Cos", cosine, counts)
    each_fold("LDA-Cos", cosine, topics)
    hashed("SBC-tPCA", None, "tpca")
    hashed("MBC-tPCA", CELL_PX, "tpca")
    each_fold("SVM", tuned(LinearSVC(random_state=0), C=[0.1, 1, 10]), features)
    each_fold(
        "KNN",
        lambda x, o, q: KNeighborsClassifier(min(K, len(x))).fit(x, labels[o]).predict(q)[:, None],
        features,
    )
    each_fold("Softmax", tuned(LogisticRegression(max_iter=1000), **PENALTIES), features)
    hashed("SBC-KSH", None, "ksh")
    each_fold("LDA-SH", supervised_hash, np.sqrt(topics))
    hashed("MBC-KSH", CELL_PX, "ksh")
    return answers


def _chance(study, size):
    """The MAP of hits drawn at random, and the accuracy of always naming the database's commonest class."""
    labels, precisions, rights = study.images.labels, [], []
    for split in study.images.splits:
        stored, asked = (labels[study.among(part, size, study.crops(size))[0]] for part in split)
        precisions += [metrics.chance_average_precision(np.mean(stored == label), K) for label in asked]
        rights += list(asked == metrics.vote(stored.tolist()))
    return f"{np.mean(precisions):.3f} / {np.mean(rights):.3f}"
