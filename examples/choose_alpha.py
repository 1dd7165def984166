"""Choose the lasso's alpha by cross-validation, on the diabetes data of Efron et al. (2004)."""

import matplotlib.pyplot as plt
from sklearn.datasets import load_diabetes

import jaxreg

diabetes = load_diabetes()
X, y, names = diabetes.data, diabetes.target, diabetes.feature_names

for rule in ("min", "1se"):
    model = jaxreg.LassoCV(cv=10, rule=rule).fit(X, y)
    kept = [name for name, coef in zip(names, model.coef_, strict=True) if coef != 0]
    print(f"rule={rule}: alpha = {model.alpha_:.4f}, R² = {model.score(X, y):.3f}, keeps", *kept)

figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
jaxreg.plot.cv_curve(model, ax=left)
jaxreg.plot.coefficient_path(jaxreg.path(X, y), names=names, ax=right)
figure.savefig("choose_alpha.png")
