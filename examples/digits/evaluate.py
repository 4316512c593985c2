"""Trains model.py on scikit-learn's digits, saves it, and scores the saved file."""

import json
import pickle
from pathlib import Path

from model import build
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

images, labels = load_digits(return_X_y=True)
parts = train_test_split(images, labels, test_size=0.4, random_state=0, stratify=labels)
train_images, test_images, train_labels, test_labels = parts

saved = Path("model.pkl")
saved.write_bytes(pickle.dumps(build().fit(train_images, train_labels)))
right = pickle.loads(saved.read_bytes()).predict(test_images) == test_labels
print(json.dumps({"score": right.mean(), "size_kb": saved.stat().st_size / 1000}))
