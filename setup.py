"""Maps the three source folders into the one `shardmill` package."""

from setuptools import find_packages, setup

FOLDERS = {
    "shardmill": "core",
    "shardmill.transforms": "transforms",
    "shardmill.pipelines": "pipelines",
}

setup(
    package_dir=FOLDERS,
    packages=[
        *FOLDERS,
        *(f"{name}.{sub}" for name, folder in FOLDERS.items() for sub in find_packages(folder)),
    ],
    package_data={"shardmill": ["py.typed", "*.pyi", "**/*.css", "**/*.html", "**/*.jinja"]},
)
