channels:
- conda-forge
dependencies:
- python=3.11.7
- pip<=23.2.1
- pip:
  - mlflow==3.18.2
  - cloudpickle==3.1.3
  - lightgbm==4.7.0
  - numpy==2.4.6
  - pandas==3.1.2
  - pyarrow==26.0.1
  - scikit-learn==1.9.1
  - scipy==1.17.1
  - threadpoolctl==3.8.0
name: mlflow-env
